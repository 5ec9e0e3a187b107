//! From a request to a flow and its input.

use serde_json::json;

use crate::support::*;

const ECHO: (&str, &str) = (
    "echo.yaml",
    "
route: PUT /things/{id}/{name}
input:
  id: integer
  name: string
  price: {type: number, optional: true}
  rush: {type: boolean, default: false}
  tags: {type: list, default: []}
steps: {all: {value: '${input}'}}
output: ${steps.all}
",
);

#[tokio::test]
async fn the_path_the_query_and_the_body_make_the_input() {
    let served = Site::with(&[ECHO]).start().await;
    let request = served.request("PUT /things/7/a%2Fb+%E5%BA%93?rush=true&tags=x+y&tags=2&utm_source=mail");
    let answer = request.body("\u{feff}{\"price\": 1.5}").ask().await;
    assert_eq!(
        answer.json,
        json!({"id": 7, "name": "a/b+库", "price": 1.5, "rush": true, "tags": ["x y", "2"]})
    );

    let answer = served
        .request("PUT /things/1/$%7Benv.HOME%7D")
        .body(r#"{"id": 1, "name": "${env.HOME}"}"#)
        .ask()
        .await;
    assert_eq!((&answer.json["name"], &answer.json["rush"]), (&json!("${env.HOME}"), &json!(false)));
}

#[tokio::test]
async fn bad_input_is_refused_by_name() {
    let served = Site::with(&[ECHO, ORDER]).start().await;
    let deep = format!("{{\"tags\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for (line, body, words) in [
        ("PUT /things/seven/a", "", "`id` must be an integer"),
        ("PUT /things/18446744073709551616/a", "", "`id` must be an integer of at most 64 bits"),
        ("PUT /things/7/%FF", "", "`name` is not UTF-8"),
        ("PUT /things/7/a?rush=maybe", "", "`rush` must be `true` or `false`"),
        ("PUT /things/7/a?price=NaN", "", "`price` must be a number"),
        ("PUT /things/7/a?price=1&price=2", "", "`price` is given more than once"),
        ("PUT /things/7/a", r#"{"id": 8}"#, "`id` is given in two places"),
        ("PUT /things/7/a", r#"{"colour": 1}"#, "`colour`"),
        ("PUT /things/7/a", "price=1", "not JSON"),
        ("PUT /things/7/a", "[1]", "must be a JSON object"),
        ("PUT /things/7/a", &deep, "not JSON"),
    ] {
        served.request(line).body(body.to_owned()).ask().await.is_problem(400, "invalid", words);
    }
    served.request("POST /orders").body("{}").ask().await.is_problem(400, "invalid", "`sku`");
    let compressed = served.request("PUT /things/7/a").header("content-encoding", "gzip").body("{}");
    compressed.ask().await.is_problem(415, "invalid", "compressed");
}

#[tokio::test]
async fn words_win_over_parameters_and_other_methods_are_told() {
    let by_id = ("a.yaml", "{route: 'GET /users/{id}', input: {id: string}, output: {who: '${input.id}'}}");
    let me = ("b.yaml", "{route: GET /users/me, output: {who: myself}}");
    let served = Site::with(&[by_id, me]).start().await;
    assert_eq!(served.request("GET /users/me").ask().await.json["who"], "myself");
    assert_eq!(served.request("GET /users/ann").ask().await.json["who"], "ann");
    let head = served.request("HEAD /users/ann").ask().await;
    assert_eq!((head.status, &*head.text), (200, ""));
    assert_eq!(head.header("content-length"), r#"{"who":"ann"}"#.len().to_string());

    let wrong = served.request("DELETE /users/me").ask().await;
    wrong.is_problem(405, "invalid", "GET");
    assert_eq!(wrong.header("allow"), "GET, HEAD");
    for line in ["GET /users/", "GET /users/a/b", "POST /flows/c", "GET /metrics", "GET /runs/1"] {
        served.request(line).ask().await.is_problem(404, "invalid", "");
    }
}

/// A site with one flow for each route. A flow answers with its route's index and its path's parameters.
fn site_with_routes(routes: &[&str]) -> Site {
    let site = Site::with(&[]);
    for (index, route) in routes.iter().enumerate() {
        let names = route.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let inputs = serde_json::Map::from_iter(names.map(|name| (name.to_owned(), json!("string"))));
        let file = json!({"route": route, "input": inputs, "output": [index, "${input}"]});
        site.write(&format!("flow{index}.json"), &file.to_string());
    }
    site
}

/// Sends the path exactly as it is written. Gives the body of a 200, the `Allow` of a 405, or else the status.
async fn routed(served: &Served, line: &str) -> String {
    let request = format!("{line} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    let response = raw(served.server.address(), &request).await;
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    match head.split(' ').nth(1).unwrap() {
        "200" => body.into(),
        "405" => head.lines().find(|line| line.starts_with("allow: ")).unwrap().into(),
        status => status.into(),
    }
}

async fn assert_routing(routes: &[&str], cases: &[(&str, &str)]) {
    let site = site_with_routes(routes);
    let served = site.start().await;
    for (line, expected) in cases {
        assert_eq!(routed(&served, line).await, *expected, "{line}");
    }
}

#[tokio::test]
async fn the_leftmost_literal_wins_among_the_routes_of_the_method() {
    let routes = ["GET /{x}/b/c", "GET /a/{y}/{z}", "GET /a/b/d/e", "POST /a/b/c", "DELETE /{x}/{y}/c"];
    let cases = [
        ("GET /a/b/c", r#"[1,{"y":"b","z":"c"}]"#),
        ("GET /a/b/d", r#"[1,{"y":"b","z":"d"}]"#),
        ("GET /ab/b/c", r#"[0,{"x":"ab"}]"#),
        ("DELETE /a/b/c", r#"[4,{"x":"a","y":"b"}]"#),
        ("PUT /a/b/c", "allow: DELETE, GET, HEAD, POST"),
        ("HEAD /q/q/c", "allow: DELETE"),
        ("get /a/b/d", "allow: GET, HEAD"),
        ("POST /runs/1", "allow: GET, HEAD"),
        ("GET /A/b/d", "404"),
        ("OPTIONS *", "404"),
    ];
    assert_routing(&routes, &cases).await;
}

#[tokio::test]
async fn every_slash_counts_and_a_parameter_is_never_empty() {
    let routes =
        ["GET /", "GET /a", "GET /b/", "GET /c/{x}/d", "GET /e/{x}/d", "GET /{x}//d", "PUT /f/{x}/g"];
    let cases = [
        ("GET /", "[0,{}]"),
        ("GET //", "404"),
        ("GET /a/", "404"),
        ("GET /b", "404"),
        ("GET /b/", "[2,{}]"),
        ("GET /c//d", r#"[5,{"x":"c"}]"#),
        ("GET ///d", "404"),
        ("GET /f//g", "404"),
        ("PUT /f//g", "404"),
    ];
    assert_routing(&routes, &cases).await;
}

#[tokio::test]
async fn a_literal_is_compared_decoded_but_takes_no_needless_escape() {
    let routes =
        ["GET /库", "GET /a%2Fb", "GET /%7Bx%7D", "GET /*", "GET /v:=1", "GET /%61", "GET /5%", "GET /{x}"];
    let cases = [
        ("GET /%E5%BA%93", "[0,{}]"),
        ("GET /%e5%ba%93", "[0,{}]"),
        ("GET /a%2fb", "[1,{}]"),
        ("GET /a/b", "404"),
        ("GET /a%252Fb", r#"[7,{"x":"a%2Fb"}]"#),
        ("GET /%7bx%7d", "[2,{}]"),
        ("GET /{x}", "[2,{}]"),
        ("GET /{y}", r#"[7,{"x":"{y}"}]"#),
        ("GET /*", "[3,{}]"),
        ("GET /v:=1", "[4,{}]"),
        ("GET /=", r#"[7,{"x":"="}]"#),
        ("GET /%61", "[5,{}]"),
        ("GET /5%", "[6,{}]"),
        ("GET /5%25", "[6,{}]"),
        // A literal with other escapes than its route's is not left to the route with a parameter.
        ("GET /%2A", "404"),
        ("GET /a", "404"),
        ("PUT /%2A", "allow: GET, HEAD"),
    ];
    assert_routing(&routes, &cases).await;
}

#[tokio::test]
async fn routes_conflict_if_they_match_the_same_requests() {
    for (routes, message) in [
        (["GET /a/{x}", "GET /a/{y}"], "flow0.json and flow1.json both have the route `GET /a/{y}`"),
        (["GET /a", "get /%61"], "flow0.json and flow1.json both have the route `GET /%61`"),
        (
            ["POST /runs/{x}", "GET /runs/{x}"],
            "flow1.json has the route `GET /runs/{x}`, which the server keeps for stored runs",
        ),
    ] {
        let site = site_with_routes(&routes);
        let error = site.builder().start().await.unwrap_err().to_string();
        assert_eq!(error.replace(site.path("").to_str().unwrap(), ""), message);
    }
}

#[tokio::test]
async fn a_route_may_have_25_parameters_and_no_more() {
    let route =
        |count| format!("GET {}", String::from_iter((0..count).map(|number| format!("/{{p{number}}}"))));
    let site = site_with_routes(&[&route(25)]);
    let answer = routed(&site.start().await, &format!("GET {}/last", "/x".repeat(24))).await;
    assert!(answer.contains(r#""p24":"last""#), "{answer}");

    let error = site_with_routes(&[&route(26)]).builder().start().await.unwrap_err().to_string();
    assert!(error.contains("flow0.json has a route with more than 25 parameters"), "{error}");
}

#[tokio::test]
async fn parts_tests_and_hidden_files_are_not_served() {
    let part = "steps: {a: {value: 5}}";
    let site = Site::with(&[
        ("shop/whole.yml", "{steps: {inner: {flow: ../_parts/part.yaml}}, output: '${steps.inner.a}'}"),
        ("shop/whole.test.yaml", "not a flow"),
        ("_parts/part.yaml", part),
        ("_draft.yaml", part),
        (".#whole.yaml", "not a flow"),
        ("notes.txt", "not a flow"),
    ]);
    let served = site.start().await;
    assert_eq!(served.request("POST /flows/whole").ask().await.json, 5);
    let described = served.admin("GET /openapi.json").ask().await.json;
    assert_eq!(
        Vec::from_iter(described["paths"].as_object().unwrap().keys()),
        ["/flows/whole", "/runs/{id}"]
    );
}

#[tokio::test]
async fn routes_that_differ_only_in_their_parameters_names_are_one_path_in_openapi() {
    let flow =
        |method, name| format!("{{route: '{method} /x/{{{name}}}', input: {{{name}: string}}, output: 1}}");
    let site = Site::with(&[("a.yaml", &flow("GET", "a")), ("b.yaml", &flow("DELETE", "b"))]);
    let paths = site.start().await.admin("GET /openapi.json").ask().await.json["paths"].take();
    assert_eq!(
        (&paths["/x/{a}"]["delete"]["parameters"][0]["name"], &paths["/x/{b}"]),
        (&json!("a"), &json!(null))
    );
}
