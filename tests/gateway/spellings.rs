//! For any spelling of a request, what a guard refuses is not reached, and what none refuses is.
//!
//! Each kind of handler says what it was given. The test then reads that as other servers would.

use zerohttp::handlers::proxy::Verdict;
use zerohttp::handlers::{Files, Hosts, ReverseProxy, Router};
use zerohttp::{Handler, RequestCtx, Server};

use crate::support::*;
use crate::{deny, proxy_to};

const CASES: usize = 250;

/// What stands beside the guards.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sink {
    Files,
    SendsWildcard,
    SendsParam,
    Wildcard,
    #[cfg(feature = "tower")]
    Service,
    Proxy,
    ProxyForSlashes,
}

impl Sink {
    const ALL: &[Self] = &[
        Self::Files,
        Self::SendsWildcard,
        Self::SendsParam,
        Self::Wildcard,
        #[cfg(feature = "tower")]
        Self::Service,
        Self::Proxy,
        Self::ProxyForSlashes,
    ];

    /// Whether it answers with a file, and not with the head that it got.
    fn has_files(self) -> bool {
        matches!(self, Self::Files | Self::SendsWildcard | Self::SendsParam)
    }

    fn add_to(self, router: Router) -> Router {
        let files = Files::embedded([
            ("admin/a", "secret"),
            ("shop/private/a", "secret"),
            ("shop/a", "open"),
            ("a", "open"),
        ]);
        let send = {
            let files = files.clone();
            async move |ctx: &mut RequestCtx| {
                let path = ctx.request.param("path").unwrap().to_owned();
                files.send(ctx, &path).await
            }
        };
        match self {
            Self::Files => router.fallback(files),
            Self::SendsWildcard => router.get("/{*path}", send),
            Self::SendsParam => router.get("/{path}", send),
            Self::Wildcard => router.get("/{*path}", async |ctx: &mut RequestCtx| {
                let request = &ctx.request;
                let path = request.param("path").unwrap().replace('%', "%25");
                write!(ctx.response, "GET /{path} -\r\n");
                for (name, value) in request.headers().iter() {
                    write!(ctx.response, "{name}: {}\r\n", value.escape_ascii());
                }
            }),
            #[cfg(feature = "tower")]
            Self::Service => router.fallback(crate::service_that_mirrors()),
            Self::Proxy => router.fallback(proxy()),
            Self::ProxyForSlashes => router.fallback(proxy().pass_encoded_slashes(true)),
        }
    }
}

fn proxy() -> ReverseProxy {
    proxy_to(answering(|seen| ok(&seen.head)).0).keep_host(true)
}

fn decode(text: &str) -> String {
    let escapes = [("%2F", "/"), ("%2f", "/"), ("%5C", "\\"), ("%3B", ";"), ("%2e", ".")];
    let text = escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    text.replace("%61", "a").replace("%25", "%")
}

fn without_parameters(path: &str) -> String {
    Vec::from_iter(path.split('/').map(|segment| segment.split(';').next().unwrap())).join("/")
}

/// The names in `path` by each reading that some server has.
fn readings(path: &str) -> Vec<Vec<String>> {
    let whole_segments = |path: &str| path.replace("%2F", "_").replace("%2f", "_");
    let readings = [
        // Most frameworks, and then WSGI, IIS and a URL parser.
        decode(&whole_segments(path)),
        decode(path),
        decode(path).replace('\\', "/"),
        decode(&whole_segments(&path.replace('\\', "/"))),
        // A servlet container: as it comes, set to decode slashes, and behind a proxy that decodes.
        decode(&whole_segments(&without_parameters(path))),
        decode(&without_parameters(path)),
        without_parameters(&decode(path)),
        without_parameters(&decode(path).replace('\\', "/")),
    ];
    let resolve = |path: String| {
        let mut names = Vec::new();
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => _ = names.pop(),
                _ => names.push(name.to_owned()),
            }
        }
        names
    };
    readings.map(resolve).into()
}

/// An upstream may also ignore case, as Express and ASP.NET do.
fn is_guarded(names: &[String], sink: Sink) -> bool {
    let is_upstream = matches!(sink, Sink::Proxy | Sink::ProxyForSlashes);
    let is = |index: usize, name: &str| {
        names.get(index).is_some_and(|it| it == name || (is_upstream && it.to_lowercase() == name))
    };
    is(0, "admin") || is(1, "private")
}

/// A path through some of `routes`, with each of its joints spelled by chance.
fn spell(dice: &mut Dice, routes: &[&str], joints: &[&str]) -> String {
    let mut path = String::from("/");
    for (index, name) in dice.pick(routes).split('/').enumerate() {
        if index > 0 || dice.one_in(4) {
            path += dice.pick(joints);
        }
        path += &if dice.one_in(5) { name.replacen('a', "%61", 1) } else { name.into() };
    }
    path
}

const HONEST_JOINTS: &[&str] = &["/", "/", "//", "/./", "/x/../", "/x/%2e%2e/"];
const ODD_JOINTS: &[&str] = &["/", "%2F", "%2f", "%5C", "\\", ";x/", ";/", "/;/", "%3Bx/", "%2F/"];
const OTHER_JOINTS: &[&str] =
    &["/x/..;/", "/x%2F..%2F", "%2F.%2F", ";x%2Fy/", "%2F;x/", "%5Cy%2F", "%3B;x/", "/%3B/"];

fn path_in(head: &str) -> &str {
    head.split(' ').nth(1).unwrap()
}

#[test]
fn no_spelling_of_a_path_gets_past_a_guard_on_its_prefix() {
    let joints = [HONEST_JOINTS, ODD_JOINTS, ODD_JOINTS, OTHER_JOINTS].concat();
    in_each_setup(async |setup| {
        for (seed, &sink) in Sink::ALL.iter().enumerate() {
            let guards = Router::new().nest("/admin", deny).nest("/{shop}/private", deny);
            let server = setup.serve(Server::new(sink.add_to(guards)));
            let (mut visitor, mut dice) = (server.connect(), Dice(seed as u64));
            let mut served = 0;
            for _ in 0..CASES {
                let routes =
                    ["admin/a", "shop/private/a", "aDmin/a", "shop/Private/a", "shop/a", "a"];
                let path = spell(&mut dice, &routes, &joints);
                visitor.send(get(&path)).await;
                let answer = visitor.answer().await;
                if answer.status != 200 {
                    continue;
                }
                served += 1;
                let is_reached = match sink.has_files() {
                    true => answer.body == "secret",
                    false => readings(path_in(&answer.body)).iter().any(|it| is_guarded(it, sink)),
                };
                assert!(!is_reached, "{sink:?} was reached by {path}: {answer:?}");
            }
            assert!(served > CASES / 12, "{sink:?} served only {served}");
        }
    });
}

#[test]
fn any_spelling_of_an_open_path_is_served() {
    in_each_setup(async |setup| {
        for (seed, &sink) in Sink::ALL.iter().enumerate() {
            let guards = Router::new().nest("/admin", deny).nest("/{shop}/private", deny);
            let server = setup.serve(Server::new(sink.add_to(guards)));
            let (mut visitor, mut dice) = (server.connect(), Dice(seed as u64));
            let (routes, joints): (&[&str], _) = match sink {
                Sink::Files => (&["shop/a", "a"], HONEST_JOINTS.to_vec()),
                Sink::SendsWildcard => (&["shop/a", "a"], [HONEST_JOINTS, &["%2F"]].concat()),
                Sink::SendsParam => (&["shop/a", "a"], vec!["%2F"]),
                Sink::Proxy => (&["shop/a/admin"], [HONEST_JOINTS, &[";x/", "%3B/"]].concat()),
                _ => (&["shop/a/admin", "administer/a"], [HONEST_JOINTS, ODD_JOINTS].concat()),
            };
            for _ in 0..CASES / 5 {
                let path = spell(&mut dice, routes, &joints);
                visitor.send(get(&path)).await;
                assert_eq!(visitor.answer().await.status, 200, "{sink:?} refused {path}");
            }
        }
    });
}

/// The values that a CGI program finds under `variable`.
fn cgi<'a>(head: &'a str, variable: &str) -> Vec<&'a str> {
    let fields = head.lines().skip(1).filter_map(|line| line.split_once(": "));
    let as_variable =
        |name: &str| name.to_uppercase().replace(|it: char| !it.is_alphanumeric(), "_");
    fields.filter(|(name, _)| as_variable(name) == variable).map(|(_, value)| value).collect()
}

fn respell(dice: &mut Dice, name: &str) -> String {
    let respell = |letter: char| match letter {
        '-' => dice.pick(&['-', '_', '_', '.', '~', '*']),
        _ if dice.one_in(3) => letter.to_ascii_uppercase(),
        _ => letter,
    };
    name.chars().map(respell).collect()
}

#[test]
fn no_spelling_of_a_host_gets_past_a_guard_on_it() {
    in_each_setup(async |setup| {
        for &sink in Sink::ALL.iter().filter(|sink| !sink.has_files()) {
            let hosts = Hosts::new().host("admin.test", deny).host("*.admin.test", deny);
            let server = setup.serve(Server::new(hosts.fallback(sink.add_to(Router::new()))));
            let (mut dice, long) = (Dice(sink as u64), "x.".repeat(130));
            // The bridge to HTTP/2 takes neither an escape in a host nor a whole URL.
            let admin = if setup.is_http2 { "aDMIN.test" } else { "%61dmin.test" };
            let host = |dice: &mut Dice| match dice.one_in(2) {
                true => dice.pick(&["shop.test", "Shop.Test.:80"]).to_owned(),
                false => [
                    dice.pick(&["", "", "", "a.", ".", "shop.test,", &long]),
                    dice.pick(&["admin.test", "Admin.TEST", admin]),
                    dice.pick(&["", "", ".", "..", ",shop.test", ";x"]),
                    dice.pick(&["", ":", ":80"]),
                ]
                .concat(),
            };
            for _ in 0..CASES / 3 {
                let field = host(&mut dice);
                let url = (!setup.is_http2 && dice.one_in(2)).then(|| host(&mut dice));
                let origin = url.as_ref().map(|it| format!("http://{it}")).unwrap_or_default();
                let head = format!("GET {origin}/a HTTP/1.1\r\nHost: {field}\r\n\r\n");
                let answer = server.ask(&head).await;
                let is_open = !url.unwrap_or(field).to_lowercase().contains("dmin");
                assert_eq!(answer.status == 200, is_open, "{sink:?}: {head}");
                if is_open {
                    let [seen] = cgi(&answer.body, "HOST")[..] else { panic!("{answer:?}") };
                    assert!(seen.to_lowercase().starts_with("shop.test"), "{sink:?}: {head}");
                }
            }
        }
    });
}

#[test]
fn no_spelling_of_a_field_stands_in_for_the_gateways_own() {
    const FORGED: &[&str] =
        &["x-user", "x-tenant", "x-role", "x-debug", "x-real-ip", "true-client-ip", "proxy"];
    in_each_setup(async |setup| {
        let (client, log) = answering(|_| ok(""));
        let proxy = proxy_to(client).on_request(async |_, request| {
            request.set_header("X-User", "ann").headers_mut().remove("x-debug");
            Ok(Verdict::Pass)
        });
        let server = setup.serve(Server::new(proxy.around(async |ctx, next| {
            ctx.request.set_header("X-Tenant", "north").headers_mut().remove("x-role");
            next.run(ctx).await
        })));
        let (mut visitor, mut dice) = (server.connect(), Dice(1));
        let forged = |dice: &mut Dice| {
            let name = dice.pick(FORGED);
            respell(dice, name)
        };
        for _ in 0..CASES {
            let mut fields = String::from("Transfer-Encoding: chunked\r\nx-amz-meta-my_key: own");
            let mut trailers = String::from("my_sum: own\r\n");
            fields += &format!("\r\nConnection: {}, {}", forged(&mut dice), dice.pick(FORGED));
            for _ in 0..dice.below(5) {
                match dice.below(3) {
                    0 => trailers += &format!("{}: forged\r\n", forged(&mut dice)),
                    _ => fields += &format!("\r\n{}: forged", forged(&mut dice)),
                }
            }
            visitor.send(post("/", &fields) + &format!("1\r\na\r\n0\r\n{trailers}\r\n")).await;
            assert_eq!(visitor.answer().await.status, 200);
            let seen = log.last();
            let all = seen.head + &seen.trailers;
            assert!(!all.contains("forged"), "{all}");
            let expected = [["ann"], ["north"], ["own"], ["own"]];
            let variables = ["X_USER", "X_TENANT", "X_AMZ_META_MY_KEY", "MY_SUM"];
            assert_eq!(variables.map(|it| cgi(&all, it)), expected, "{fields}");
        }
    });
}
