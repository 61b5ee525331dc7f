use serde_json::{Value, json};
use zerohttp::RequestCtx;
use zerohttp::handlers::{Histogram, Metrics, Report, Router};

use crate::support::*;

fn own(report: &mut Report) {
    report.counter("app_jobs_total", "Jobs\\done.\n", &[("queue", "a\"\\\n"), ("kind", "x")], 1);
    report.gauge("app_load", "Load.", &[], 0.5).gauge("app_room", "Room.", &[], f64::INFINITY);
    report.counter("app_jobs_total", "", &[("queue", "b"), ("kind", "x")], u64::MAX);
}

#[test]
fn prometheus_text_groups_and_escapes() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Metrics::new().collect(own));
        let answer = server.get("/?name=app_").await;
        let expected = r#"200 # HELP app_jobs_total Jobs\\done.\n
# TYPE app_jobs_total counter
app_jobs_total{kind="x",queue="a\"\\\n"} 1
app_jobs_total{kind="x",queue="b"} 18446744073709551615
# HELP app_load Load.
# TYPE app_load gauge
app_load 0.5
# HELP app_room Room.
# TYPE app_room gauge
app_room +Inf"#;
        assert_eq!(summary(&answer), expected);
        assert_eq!(answer.content_type(), Some("text/plain; version=0.0.4; charset=utf-8"));
        assert_eq!(server.get("/?format=xml").await.status(), 400);
    });
}

#[test]
fn json_has_the_server_the_clients_and_the_application() {
    in_each_setup(async |setup| {
        let upstream = setup.serve_handler(async |_: &mut RequestCtx| {});
        let client = upstream.client().build();
        for _ in 0..3 {
            client.get("http://upstream/").await.unwrap();
        }
        let metrics = Metrics::new().client("up", &client).collect(own);
        let server = setup.serve_handler(Router::new().get("/metrics", metrics));
        server.get("/missing").await;

        let answer = server.call("GET /metrics", &[("Accept", "application/json")]).await;
        let all: Value = serde_json::from_slice(answer.body()).unwrap();
        let of_client = |value| json!([{ "labels": { "client": "up" }, "value": value }]);
        assert_eq!(all["zerohttp_server_requests_total"], 2);
        let refused = json!({ "labels": { "class": "4xx" }, "value": 1 });
        assert_eq!(all["zerohttp_server_responses_total"][3], refused);
        assert_eq!(all["zerohttp_client_requests_total"], of_client(3));
        assert_eq!(all["zerohttp_client_connections_idle"], of_client(1));
        assert_eq!(all["app_jobs_total"][0]["labels"]["queue"], "a\"\\\n");

        let some = server.get("/metrics?format=json&name=app_r").await;
        assert_eq!(summary(&some), r#"200 {"app_room":null}"#);
    });
}

#[test]
fn a_page_that_prometheus_would_reject_is_an_error() {
    in_each_setup(async |setup| {
        let faults: [fn(&mut Report) -> &mut Report; 11] = [
            |report| report.counter("two words", "", &[], 1),
            |report| report.counter("", "", &[], 1),
            |report| report.counter("a", "", &[("1st", "")], 1),
            |report| report.counter("a", "", &[("b", "1"), ("b", "2")], 1),
            |report| report.counter("a", "", &[], 1).counter("a", "", &[], 2),
            |report| report.counter("a", "", &[], 1).gauge("a", "", &[("b", "")], 2.0),
            |report| {
                report.histogram("a", "", &[], &Histogram::new([])).gauge("a_count", "", &[], 1.0)
            },
            |report| {
                report.counter("a_sum", "", &[], 1).histogram("a", "", &[], &Histogram::new([]))
            },
            |report| {
                report.histogram("a", "", &[], &Histogram::new([])).gauge("a_bucket", "", &[], 1.0)
            },
            |report| report.counter("a", "", &[], 1).counter("a", "", &[("b", "")], 2),
            |report| report.counter("a", "", &[("__name__", "b")], 1),
        ];
        for fault in faults {
            let server =
                setup.serve_handler(Metrics::new().collect(move |report| _ = fault(report)));
            assert_eq!(server.get("/").await.status(), 500);
        }
    });
}
