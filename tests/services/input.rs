//! Typed queries, forms and JSON, and what a client is told about them.

use std::collections::BTreeMap;

use serde::Deserialize;
use zerohttp::{Method, RequestCtx, Result, Server};

use crate::support::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "it is read through `Debug`")]
struct Person {
    age: u8,
    role: Option<Role>,
    #[serde(default)]
    tag: Vec<String>,
    #[serde(default)]
    pets: BTreeMap<String, Vec<u8>>,
}

#[derive(Debug, Deserialize)]
enum Role {
    Admin,
}

async fn read(ctx: &mut RequestCtx) -> Result {
    let person: Person = match ctx.request.path() {
        "/query" => ctx.request.query_as()?,
        "/form" => ctx.request.form_as()?,
        "/json" => ctx.request.json()?,
        _ => {
            let limit = ctx.parse_query::<u8>("limit")?;
            write!(ctx.response, "{limit:?}");
            return Ok(());
        }
    };
    write!(ctx.response, "{person:?}");
    Ok(())
}

#[test]
fn a_refusal_names_the_field_and_what_was_expected_and_quotes_no_value() {
    const FORM: &str = "application/x-www-form-urlencoded";
    const JSON: &str = "application/json";
    let cases = [
        ("/?limit=7", "", "", 200, "Some(7)"),
        ("/?limit=", "", "", 200, "None"),
        ("/?limit=secret", "", "", 400, "query parameter `limit` is invalid: invalid digit"),
        (
            "/query?age=7&tag=a+b&tag=%C3%A9",
            "",
            "",
            200,
            r#"age: 7, role: None, tag: ["a b", "é"]"#,
        ),
        ("/query?age=7&tag=a", "", "", 200, r#"tag: ["a"]"#),
        ("/query", "", "", 400, "the query is invalid: missing field `age`"),
        ("/query?age=300", "", "", 400, "invalid in `age`: number too large"),
        ("/query?age=1&role=secret", "", "", 400, "invalid in `role`: expected `Admin`"),
        ("/form", FORM, "age=7&role=Admin", 200, "Some(Admin)"),
        ("/form", FORM, "age=secret", 400, "the form is invalid in `age`"),
        ("/form", JSON, "age=7", 415, "urlencoded"),
        ("/json", JSON, r#"{"age":300}"#, 400, "line 1 column 10, in `age`: expected u8"),
        ("/json", JSON, r#"{"age":"a, expected secret"}"#, 400, "in `age`: expected u8"),
        ("/json", JSON, r#"{"age":1,"role":"secret"}"#, 400, "in `role`: expected `Admin`"),
        ("/json", JSON, r#"{"aeg":1}"#, 400, "in `aeg`: expected one of `age`"),
        ("/json", JSON, r#"{"pets":{"<b>\n":[1,-1]}}"#, 400, "in `pets.?b??[1]`: expected u8"),
        ("/json", JSON, "{}", 400, "has a missing field `age` at line 1 column 2"),
    ];
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(read));
        for (target, content_type, body, status, part) in cases {
            let mut call = request(Method::POST, target);
            let response = server.request(call.set_content_type(content_type).set_body(body)).await;
            let (seen, text) = brief(&response);
            assert!(
                seen == status && text.contains(part) && !text.contains("secret"),
                "{target} {body}: {text}"
            );
        }
    });
}
