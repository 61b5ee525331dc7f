//! Traces, histograms, and more fields in the access log.

use std::io::{Read, Seek};

use tokio::time::sleep;
use tracing::Level;
use zerohttp::client::PipelineClient;
use zerohttp::handlers::{AccessLog, Histogram, LogFormat, Metrics, RequestTimes, Router, Traced};
use zerohttp::{RequestCtx, Response, Result, Server, Trace};

use crate::support::*;

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[test]
fn each_line_about_a_request_has_its_id() {
    async fn handler(ctx: &mut RequestCtx) -> Result {
        tracing::error!("from the handler");
        match ctx.request.path() {
            "/fail" => Err("failed")?,
            "/panic" => panic!("on purpose"),
            "/spawn" => ctx.spawn(async { Err(Trace::current().unwrap().request_id().to_owned()) }),
            "/detach" => ctx.detach(async |_| Err(Trace::current().unwrap().request_id().into())),
            _ => ctx.event_stream(async |_| Err("failed".into())),
        }
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(Traced::new(handler).trust_request_id(true)));
        for target in ["/fail", "/panic", "/spawn", "/detach", "/events"] {
            let log = LogCapture::new(Level::ERROR);
            log.watch_this_thread();
            let mut call = request(zerohttp::Method::GET, target);
            _ = server.try_request(call.set_header("X-Request-Id", "r-1")).await;
            sleep(secs(1)).await;
            let log = log.text();
            assert_eq!(
                log.lines().filter(|it| it.contains("request{id=r-1 trace_id=")).count(),
                2,
                "{log}"
            );
        }
    });
}

#[test]
fn an_id_is_made_up_unless_it_is_trusted_and_plain() {
    in_each_setup(async |setup| {
        for (trusts, given, is_kept) in
            [(false, "a", false), (true, "a", true), (true, "a\" b", false)]
        {
            let server =
                setup.serve(Server::new(Traced::new(Router::new()).trust_request_id(trusts)));
            let response = server.call("GET /", &[("X-Request-Id", given)]).await;
            let id = response.header("x-request-id").unwrap();
            assert!(if is_kept { id == given } else { id.len() == 16 }, "{id}");
        }
    });
}

#[test]
fn a_valid_traceparent_is_continued_by_a_client_that_is_set_to() {
    let cases = [
        (PARENT.to_owned(), true),
        (PARENT.replacen("00", "01", 1) + "-more", true),
        (PARENT.to_owned() + "-more", false),
        (PARENT.replacen("00", "ff", 1), false),
        (PARENT.to_uppercase(), false),
        (PARENT.replace("b7ad6b7169203331", "0000000000000000"), false),
    ];
    in_each_setup(async |setup| {
        let upstream = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            let [parent, state] =
                ["traceparent", "tracestate"].map(|it| ctx.request.header(it).unwrap_or("none"));
            write!(ctx.response, "{parent} {state};");
        }));
        let clients = [true, false].map(|is_set| upstream.client().propagate_trace(is_set).build());
        let server =
            setup.serve(Server::new(Traced::new(async move |ctx: &mut RequestCtx| -> Result {
                for client in &clients {
                    ctx.response.append_body(client.get("http://up/").await?.body());
                }
                Ok(())
            })));
        for (parent, is_valid) in &cases {
            let response =
                server.call("GET /", &[("traceparent", parent), ("tracestate", "a=1")]).await;
            let (sent, rest) = brief(&response).1.split_at(55);
            assert_eq!(sent[..36] == PARENT[..36] && sent.ends_with("-01"), *is_valid, "{parent}");
            assert!(sent.starts_with("00-") && sent[36..52] != PARENT[36..52]);
            assert_eq!(rest, if *is_valid { " a=1;none none;" } else { " none;none none;" });
        }
    });
}

#[test]
fn a_pipelined_call_passes_the_trace_on() {
    over_http1(async |setup| {
        let upstream = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            let parents = ctx.request.headers().get_all("traceparent").map(|it| &it[..3]);
            let parents = parents.collect::<String>();
            let state = ctx.request.header("tracestate").unwrap_or("none");
            write!(ctx.response, "{parents} {state};");
        }));
        let host = upstream.client().propagate_trace(true).build_host("up").unwrap();
        let pipeline = PipelineClient::new(host.clone());
        let server =
            setup.serve(Server::new(Traced::new(async move |ctx: &mut RequestCtx| -> Result {
                let mut response = Response::new();
                for call in [host.get("/"), host.get("/").header("traceparent", "own")] {
                    pipeline.send(&call.build()?, &mut response).await?;
                    ctx.response.append_body(response.body());
                }
                Ok(())
            })));
        let fields = [("traceparent", PARENT), ("tracestate", "a=1")];
        assert_eq!(brief(&server.call("GET /", &fields).await).1, "00- a=1;own none;");
    });
}

#[test]
fn request_times_go_by_route_method_and_status() {
    in_each_setup(async |setup| {
        let (times, sizes) =
            (RequestTimes::with_bounds([5.0, 1.0, f64::NAN, 1.0]), Histogram::new([2.0]));
        [2.0, 3.0, f64::NAN].into_iter().for_each(|value| sizes.observe(value));
        let metrics = Metrics::new().request_times(&times).collect(move |report| {
            report.histogram("sizes", "Sizes.", &[], &sizes);
        });
        let app = Router::new().get("/metrics", metrics).get(
            "/wait/{s}",
            async |ctx: &mut RequestCtx| {
                sleep(secs(ctx.parse_param("s").unwrap())).await;
            },
        );
        let server = setup.serve(Server::new(app).on_complete(times.hook()));
        for line in ["GET /wait/0", "GET /wait/2", "GET /wait/9", "BREW /a", "MADEUP /b"] {
            server.call(line, &[]).await;
        }
        let text =
            server.text("/metrics").await.replace("zerohttp_server_request_duration_seconds", "t");
        let labels = r#"method="GET",route="/wait/{s}",status="200""#;
        for lines in [
            format!("t_bucket{{{labels},le=\"1\"}} 1\nt_bucket{{{labels},le=\"5\"}} 2\nt_bucket{{{labels},le=\"+Inf\"}} 3\n"),
            format!("t_count{{{labels}}} 3\n"),
            "t_count{method=\"other\",route=\"\",status=\"404\"} 2\n".into(),
            "histogram\nsizes_bucket{le=\"2\"} 1\nsizes_bucket{le=\"+Inf\"} 2\nsizes_sum 5\nsizes_count 2\n".into(),
        ] {
            assert!(text.contains(&lines), "{lines} in {text}");
        }
        let json = server.text("/metrics?format=json&name=sizes").await;
        assert_eq!(json, "{\"sizes\":{\"buckets\":{\"2\":1,\"+Inf\":2},\"sum\":5,\"count\":2}}\n");
    });
}

#[test]
fn extra_fields_of_the_access_log_stay_text() {
    struct User(&'static str);
    let ends =
        [r#" "/{x}" "a\x22\x0Ab" "-""#, r#","route":"/{x}","us\"er":"a\"\u000ab","id":null}"#];
    in_each_setup(async |setup| {
        for (format, end) in [LogFormat::Combined, LogFormat::Json].into_iter().zip(ends) {
            let mut file = tempfile::tempfile().unwrap();
            let log = AccessLog::new(file.try_clone().unwrap(), format)
                .unwrap()
                .flush_timeout(PATIENCE)
                .field("route", |done, out| out.extend(done.route()))
                .field("us\"er", |done, out| out.extend(done.value().map(|User(name)| *name)))
                .field("id", |done, out| out.extend(done.request_id()));
            let app = Router::new()
                .get("/{x}", async |ctx: &mut RequestCtx| _ = ctx.values.insert(User("a\"\nb")));
            setup.serve(Server::new(app).on_complete(log.hook())).get("/1").await;
            let mut line = String::new();
            log.flush()
                .and_then(|()| file.rewind())
                .and_then(|()| file.read_to_string(&mut line))
                .unwrap();
            assert!(line.trim_end().ends_with(end), "{line}");
        }
    });
}
