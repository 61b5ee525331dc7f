use serde_json::{Value, json};
use zerohttp::RequestCtx;
use zerohttp::handlers::{Metrics, Report, Router};
use zerohttp::testing::TestServer;

use crate::{ask, brief};

fn own(report: &mut Report) {
    report.counter("app_jobs_total", "Jobs\\done.\n", &[("queue", "a\"\\\n"), ("kind", "x")], 1);
    report.gauge("app_load", "Load.", &[], 0.5).gauge("app_room", "Room.", &[], f64::INFINITY);
    report.counter("app_jobs_total", "", &[("queue", "b"), ("kind", "x")], u64::MAX);
}

#[tokio::test]
async fn prometheus_text_groups_and_escapes() {
    let server = TestServer::new(Metrics::new().collect(own));
    let answer = server.get("/?name=app_").await.unwrap();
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
    assert_eq!(brief(&answer), expected);
    assert_eq!(answer.content_type(), Some("text/plain; version=0.0.4; charset=utf-8"));
    assert_eq!(server.get("/?format=xml").await.unwrap().status(), 400);
}

#[tokio::test]
async fn json_has_the_server_the_clients_and_the_application() {
    let upstream = TestServer::new(async |_: &mut RequestCtx| {});
    let client = upstream.client().build();
    for _ in 0..3 {
        upstream.run(client.get("http://upstream/")).await.unwrap();
    }
    let metrics = Metrics::new().client("up", &client).collect(own);
    let server = TestServer::new(Router::new().get("/metrics", metrics));
    server.get("/missing").await.unwrap();

    let answer = ask(&server, "GET /metrics", &[("Accept", "application/json")]).await;
    let all: Value = serde_json::from_slice(answer.body()).unwrap();
    let of_client = |value| json!([{ "labels": { "client": "up" }, "value": value }]);
    assert_eq!(all["zerohttp_server_requests_total"], 2);
    let refused = json!({ "labels": { "class": "4xx" }, "value": 1 });
    assert_eq!(all["zerohttp_server_responses_total"][3], refused);
    assert_eq!(all["zerohttp_client_requests_total"], of_client(3));
    assert_eq!(all["zerohttp_client_connections_idle"], of_client(1));
    assert_eq!(all["app_jobs_total"][0]["labels"]["queue"], "a\"\\\n");

    let some = server.get("/metrics?format=json&name=app_r").await.unwrap();
    assert_eq!(brief(&some), r#"200 {"app_room":null}"#);
}

#[tokio::test]
async fn a_page_that_prometheus_would_reject_is_an_error() {
    let faults: [fn(&mut Report) -> &mut Report; 6] = [
        |report| report.counter("two words", "", &[], 1),
        |report| report.counter("", "", &[], 1),
        |report| report.counter("a", "", &[("1st", "")], 1),
        |report| report.counter("a", "", &[("b", "1"), ("b", "2")], 1),
        |report| report.counter("a", "", &[], 1).counter("a", "", &[], 2),
        |report| report.counter("a", "", &[], 1).gauge("a", "", &[("b", "")], 2.0),
    ];
    for fault in faults {
        let server = TestServer::new(Metrics::new().collect(move |report| _ = fault(report)));
        assert_eq!(server.get("/").await.unwrap().status(), 500);
    }
}
