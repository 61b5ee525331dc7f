//! Fields that HTTP/1.1 accepts are accepted over HTTP/2, and read the same.

use zerohttp::{RequestCtx, Result, Server};

use crate::client::replying;
use crate::support::frames::*;
use crate::support::*;

#[test]
fn white_space_around_a_requests_values_is_trimmed() {
    over_http2(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| -> Result {
            let request = &ctx.request;
            let [host, agent, cookie] =
                ["host", "user-agent", "cookie"].map(|it| request.header(it));
            let seen =
                [host, agent, cookie, request.trailers().get("sum")].map(|it| it.unwrap_or("-"));
            ctx.response.set_body(seen.join("/")).set_header("A", " b\t");
            Ok(())
        }));
        let mut client = Frames::client(server.dial()).await;
        let head = ":method=PUT|:scheme=http|:path=/|:authority=a |host= a|user-agent=\tApp/1 \
                    |cookie=a=1 |cookie= b=2|te=trailers |content-length=0 |blank= ";
        client.send([headers(1, head, false), headers(1, "sum= 7\t", true)].concat()).await;
        client.expect(&["1: 200 a=b", "1: \"a/App/1/a=1; b=2/7\"."]).await;

        // A URL without a host, as for a Unix socket.
        client.send(headers(3, ":method=GET|:scheme=http|:path=/|:authority=", true)).await;
        client.expect(&["3: 200 a=b", "3: \"/-/-/-\"."]).await;
    });
}

#[tokio::test(start_paused = true)]
async fn a_response_is_read_as_leniently_as_over_http1() {
    let reply = [
        headers(1, ":status=200|a=\tb |c=d\x01e\x7f|odd(name)=1|content-length=2, 2", false),
        frame(DATA, 0, 1, "hi"),
        headers(1, "sum= 7 ", true),
    ];
    let response = replying(reply.concat()).build().get("http://a/").await.unwrap();
    let fields = Vec::from_iter(response.headers().iter());
    assert_eq!(fields, [("a", &b"b"[..]), ("c", b"d?e?"), ("content-length", b"2")]);
    assert_eq!((brief(&response), response.trailers().get("sum")), ((200, "hi"), Some("7")));

    for field in ["a=b\0", "a=b\r", "a=b\n", "A=b", "a b=c", "content-length=0, 1"] {
        let reply = headers(1, &format!(":status=200|{field}"), true);
        assert!(replying(reply).build().get("http://a/").await.is_err(), "{field:?}");
    }
}
