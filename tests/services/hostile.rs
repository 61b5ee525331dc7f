//! Whatever a peer sends, no call that a handler or middleware feeds with it panics.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use zerohttp::coding::{self, Coding, Level};
use zerohttp::multipart::Writer;
use zerohttp::text::{self, FormEncoded, Html, HttpDate, MediaType, PercentEncoded};
use zerohttp::{
    Args, ByteRange, Cookie, CookieKey, Handler, MessageReader, Request, RequestCtx, Response,
    Server, StatusCode, Uri,
};

use crate::support::*;

/// What the inputs are made of, apart by spaces.
const PIECES: &[u8] = b"/ // . .. %2e %2F % %25 %00 %0D%0A %E9 %C3%A9 %F0%9F \xe9 \xc3\xa9 \xff \
    \xe2\x80\xa8 ? & = a= n= b= + ; , : @ \\ \" ' [ ] [::1] * - 0 1 206 true a a a __Host- bytes= \
    18446744073709551615 99999999999999999999 http:// https: ;Max-Age= ;Path=/ ;Domain= ;q= \
    ;Expires=31-Dec-9999,23:59:59 ;filename= ;filename*=UTF-8'' ;charset= {\"n\": {\"b\":[ } null \
    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

const FIELDS: [&str; 9] = [
    "Cookie",
    "Cookie",
    "Range",
    "Accept-Encoding",
    "If-Modified-Since",
    "Content-Disposition",
    "Set-Cookie",
    "Authorization",
    "X-Any",
];

fn junk(dice: &mut Dice, max_pieces: usize) -> Vec<u8> {
    let pieces: Vec<_> = PIECES.split(|&byte| byte == b' ').collect();
    (0..dice.below(max_pieces + 1)).flat_map(|_| dice.pick(&pieces)).copied().collect()
}

fn hostile_request(dice: &mut Dice) -> Vec<u8> {
    let (content_type, mut body) = match dice.below(4) {
        0 => (b"application/json".to_vec(), junk(dice, 5)),
        1 => (b"application/x-www-form-urlencoded".to_vec(), junk(dice, 9)),
        2 => {
            let head = b"--B\r\nContent-Disposition: form-data; name=a";
            let parts = [head, &junk(dice, 3)[..], b"\r\n\r\n", &junk(dice, 3), b"\r\n--B--"];
            (b"multipart/form-data; boundary=B".to_vec(), parts.concat())
        }
        _ => (junk(dice, 4), junk(dice, 4)),
    };
    let mut fields = vec![("Content-Type", content_type)];
    if dice.one_in(3) {
        let coding = dice.pick(Coding::ALL);
        coding::encode(coding, Level::Fastest, &std::mem::take(&mut body), &mut body);
        fields.push(("Content-Encoding", coding.as_str().into()));
    }
    if dice.one_in(4) {
        body.truncate(dice.below(body.len() + 1));
    }
    fields.push(("Content-Length", body.len().to_string().into()));
    for name in FIELDS {
        if dice.one_in(4) {
            fields.push((name, junk(dice, 6)));
        }
    }

    let target = [&b"/"[..], &junk(dice, 5), b"?", &junk(dice, 6)].concat();
    let mut bytes = [b"POST ", &target[..], b" HTTP/1.1\r\nHost: a\r\n"].concat();
    for (name, value) in fields {
        bytes.extend([name.as_bytes(), b": ", &value, b"\r\n"].concat());
    }
    [&bytes[..], b"\r\n", &body].concat()
}

#[derive(Debug, Deserialize)]
#[expect(dead_code, reason = "only the parsing matters")]
struct Typed {
    a: Option<Vec<String>>,
    b: Option<bool>,
    #[serde(flatten)]
    rest: BTreeMap<String, u8>,
}

fn show(value: impl std::fmt::Debug) {
    black_box(format!("{value:?}"));
}

/// Calls the getters, and then feeds all that they give to the setters.
fn exercise(request: &Request) {
    let uri = request.uri();
    show((request, request.host(), request.upgrade(), request.media_type(), uri.to_string()));
    show((request.modified_since(SystemTime::now()), request.preferred_encoding(Coding::ALL)));
    show((request.byte_range(10), request.content_length(), request.content_coding()));
    show((request.query_as::<Typed>(), request.form_as::<Typed>(), request.json::<Typed>()));
    show(request.form());
    show((request.clone().body().len(), request.clone().append_body("x")));
    show((request.to_bytes(), request.clone().encode_body(Coding::ALL[0], Level::Fastest)));

    let pairs = uri.args().iter().chain(request.cookies()).flat_map(<[_; 2]>::from);
    let fields = FIELDS.iter().filter_map(|name| request.header(name));
    for text in pairs.chain(fields).chain(uri.segments()).chain([request.path()]) {
        edit_uri(uri, text);
        edit_messages(request, text);
    }
}

fn edit_uri(base: &Uri, text: &str) {
    let edits: [fn(&mut Uri, &str); 14] = [
        |uri, text| show(uri.set(text)),
        |uri, text| show(uri.resolve(text)),
        |uri, text| show(uri.set_host(text)),
        |uri, text| show(uri.set_scheme(text)),
        |uri, text| show(uri.set_port(text.parse().ok())),
        |uri, text| *uri = Uri::parse_lenient(text).unwrap_or_default(),
        |uri, text| uri.set_userinfo(text, Some(text)),
        |uri, text| uri.set_path(text),
        |uri, text| uri.set_raw_path(text),
        |uri, text| uri.set_raw_query(text),
        |uri, text| uri.set_fragment(Some(text)),
        |uri, text| uri.prepend_path(text),
        |uri, text| uri.strip_segments(text.len() % 3),
        |uri, text| uri.edit_args(|args| args.set(text, text).sort()),
    ];
    let mut chained = base.clone();
    for edit in edits {
        for uri in [&mut base.clone(), &mut chained] {
            edit(uri, text);
            black_box((uri.path(), uri.query(text), uri.segments().count(), uri.to_string()));
        }
    }
}

fn edit_messages(received: &Request, text: &str) {
    let number = text::parse_decimal(text).unwrap_or(u64::MAX);
    let date = text::parse_http_date(text).unwrap_or(SystemTime::UNIX_EPOCH);
    show(format!("{}{}{}{}", Html(text), FormEncoded(text), PercentEncoded(text), HttpDate(date)));
    show((MediaType::new(text).params().collect::<Vec<_>>(), ByteRange::parse(text, number)));

    let key = CookieKey::new([7; 32]).unwrap();
    let cookie = Cookie::new(text, text).with_max_age(Duration::from_secs(number));
    let mut request = received.clone();
    request.set_cookie("a", text).set_cookie(text, text).set_byte_range(number..=number);
    show((request.signed_cookie("a", &key), request.encrypted_cookie("a", &key)));
    request.set_header(text, text).remove_cookie(text);
    request.set_header("Connection", text).headers_mut().strip_hop_by_hop();
    request.set_form(&Args::from(text));
    request.set_multipart(Writer::new().field(text, text).file(text, text, text, text));
    show(request.to_bytes());

    let mut response = Response::new();
    let status = StatusCode::from_bytes(text.as_bytes()).unwrap_or_default();
    response.error(status, text).redirect(status, text).set_reason(text).set_last_modified(date);
    response.set_cookie(key.sign(cookie.clone())).set_cookie(key.encrypt(cookie.clone()));
    response.expire_cookie(cookie.with_domain(text).with_path(text).with_expires(date));
    if let Some(cookie) = Cookie::parse(text) {
        response.set_cookie(&cookie);
        show(cookie);
    }
    response.set_content_range(1..number, number).set_content_length(number);
    response.set_header("Content-Disposition", text).set_content_type(text).set_body(text);
    show((response.file_name(), response.text(), response.json::<Typed>(), response.to_bytes()));
    show(response.set_header("Content-Encoding", text).decode_body(number));
}

#[test]
fn no_request_reaches_a_panic_from_middleware_or_a_handler() {
    async fn handle(ctx: &mut RequestCtx) {
        exercise(&ctx.request);
        show(ctx.form().await);
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(handle.around(async |ctx, next| {
            exercise(&ctx.request);
            show((ctx.parse_query::<u8>("n"), ctx.parse_param::<u8>("n")));
            match ctx.request.target().len() % 5 {
                0 => show(ctx.peek_body(3).await),
                1 => show(ctx.read_decoded_body().await),
                2 => show(ctx.form().await),
                _ => {}
            }
            show(next.run(ctx).await);
            show((ctx.request.form(), ctx.request.json::<Typed>()));
            // A panic would not get here.
            ctx.response.set_body("survived");
            Ok(())
        })));
        let mut dice =
            Dice(u64::from(setup.is_http2) + 2 * u64::from(setup.driver == Driver::Task));
        for _ in 0..80 {
            let bytes = hostile_request(&mut dice.fork());
            let mut request = Request::new();
            MessageReader::new().parse_request(&bytes, &mut request).unwrap();
            // A client keeps the dot segments only of a path that the program has set.
            let target = request.target().to_vec();
            request.set_uri(target).unwrap();
            let response = server.request(&mut request).await;
            assert_eq!(brief(&response), (200, "survived"), "{}", bytes.escape_ascii());
        }
    });
}
