//! URLs that come from a backend, as links and redirects, and lists in paths.

use stepweave::Status;

use crate::backend::*;
use crate::flow_tests::passes;

const BY_LINK: &str = "
input: {link: string}
steps:
  a: {get: '${env.URL}/v1/items', query: {size: 2}, link: '${input.link}'}
";

async fn follow_link(backend: &Backend, link: &str) -> String {
    backend.result(BY_LINK, &serde_json::json!({"link": link}).to_string()).await
}

/// A backend that answers each request line as listed, with a status and a `Location`. Any other line gets 200.
async fn redirecting(routes: &'static [(&str, u16, &str)]) -> Backend {
    Backend::start(move |request| match routes.iter().find(|route| route.0 == request.line) {
        Some((_, status, "")) => reply(*status, "", ""),
        Some((_, status, location)) => reply(*status, &format!("location: {location}\nset-cookie: a=1"), ""),
        None => reply(200, "set-cookie: b=2", "7"),
    })
    .await
}

#[tokio::test]
async fn a_link_is_sent_as_given_in_place_of_the_url_and_its_query() {
    for (link, sent) in [
        ("URL/x?t=YQ%3D%3D", "/x?t=YQ%3D%3D"),
        ("/x?page=2#top", "/x?page=2"),
        ("?page[after]=a+b&c=%2b", "/v1/items?page[after]=a+b&c=%2b"),
        ("next/2", "/v1/next/2"),
        ("../a%2Fb", "/a%2Fb"),
        ("/x?$filter=name eq '库'&s=%27", "/x?$filter=name%20eq%20'%E5%BA%93'&s=%27"),
    ] {
        let backend = Backend::always(json(200, "1")).await;
        follow_link(&backend, &link.replace("URL", &backend.url)).await;
        assert_eq!(backend.lines(), [format!("GET {sent}")]);
    }
}

#[tokio::test]
async fn neither_a_link_nor_a_redirect_leaves_the_origin() {
    let other = Backend::always(json(200, "1")).await;
    let elsewhere = other.url.trim_start_matches("http://");
    for spelling in [
        "http://OTHER/a",
        "//OTHER/a",
        r"\\OTHER\a",
        r"/\OTHER/a",
        "/\t/OTHER/a",
        " HTTP:///OTHER/a",
        "http://OWN@OTHER/a",
        r"http://OTHER\@OWN/a",
        "http://OTHER#@OWN/a",
        "https://OWN/a",
        "blob:http://OWN/a",
    ] {
        let spell = move |own: &str| spelling.replace("OWN", own.trim_start_matches("http://"));
        let location = elsewhere.to_owned();
        let backend = Backend::start(move |request| match &*request.line {
            "GET /moved" => {
                let location = spell(request.header("host")[0]).replace("OTHER", &location);
                reply(302, &format!("location: {location}"), "")
            }
            _ => json(200, "1"),
        })
        .await;
        let by_link = follow_link(&backend, &spell(&backend.url).replace("OTHER", elsewhere)).await;
        let by_redirect =
            backend.result("steps: {a: {get: '${env.URL}/moved', follow_redirects: true}}", "{}").await;
        for error in [by_link, by_redirect] {
            assert!(error.contains("which is not the step's origin, URL"), "{spelling}: {error}");
        }
        assert_eq!(backend.lines(), ["GET /moved"]);
    }
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn a_link_gets_the_credentials_of_its_step_and_not_its_own() {
    let backend = Backend::always(json(200, "1")).await;
    let loader = backend.loader().env("URL", backend.url.replace("//", "//ann:pw@"));
    let input = format!(r#"{{"link": "{}/x"}}"#, backend.url.replace("//", "//eve:x@"));
    assert_eq!(crate::run_with(loader, BY_LINK, &input).await.status(), Status::Succeeded);
    assert_eq!(backend.requests()[0].header("authorization"), ["Basic YW5uOnB3"]);
    assert!(follow_link(&backend, "").await.ends_with("is empty"));
}

#[tokio::test]
async fn pages_follow_the_link_header_relative_to_the_page_that_gave_it() {
    let backend = Backend::start(|request| match &*request.line {
        "GET /items?size=2" => {
            reply(200, "link: </last>; rel=last, <pages/2/?ids=1,2>; title=\"a, rel=b\"; REL=\"Next x\"", "1")
        }
        "GET /pages/2/?ids=1,2" => {
            reply(200, "link: </no>; rel=next; anchor=\"#a\"\nlink: <../3/>;rel=next", "2")
        }
        _ => reply(200, "link: </items>; rel=first", "3"),
    })
    .await;
    let flow = "
steps:
  pages:
    get: ${env.URL}/items
    query: {size: 2}
    link: ${info.pages.links.next}
    repeat: {while: '${info.pages.links.next != null}'}
output: ${[steps.pages, info.pages.links, info.pages.links.next]}
";
    assert_eq!(backend.result(flow, "{}").await, r#"[[1,2,3],{"first":"/items"},null]"#);
    assert_eq!(backend.lines(), ["GET /items?size=2", "GET /pages/2/?ids=1,2", "GET /pages/3/"]);
}

#[tokio::test]
async fn a_read_follows_five_redirects_and_keeps_their_cookies() {
    let backend = redirecting(&[
        ("GET /0", 302, "1"),
        ("GET /1", 301, "2"),
        ("GET /2", 302, "/3?a=库"),
        ("GET /3?a=%E5%BA%93", 303, "/4"),
        ("GET /4", 307, "/5"),
        ("GET /5", 308, "/6"),
    ])
    .await;
    let flow = |path| {
        format!(
            "steps: {{a: {{get: '${{env.URL}}/{path}', follow_redirects: true}}}}\n\
             output: ${{[steps.a, info.a.status, size(info.a.headers.set-cookie)]}}"
        )
    };
    assert_eq!(backend.result(&flow(1), "{}").await, "[7,200,6]");
    assert_eq!(
        backend.result(&flow(0), "{}").await,
        "step `a` failed: GET URL/0 (redirected to /5) answered 308 Permanent Redirect \
         (not followed: the limit is 5 redirects)"
    );
}

#[tokio::test]
async fn a_redirect_never_repeats_a_write_or_hides_that_it_may_have_happened() {
    const UNDO: &str = "DELETE /undo";
    let cases: [(&[_], &[_], _); 10] = [
        (&[("POST /a", 303, "/b")], &["POST /a", "GET /b"], true),
        (&[("POST /a", 303, "/a")], &["POST /a", "GET /a"], true),
        (&[("POST /a", 307, "/b")], &["POST /a", "POST /b"], true),
        (&[("POST /a", 303, "/b"), ("GET /b", 307, "/c")], &["POST /a", "GET /b", "GET /c"], true),
        (&[("POST /a", 303, "/b"), ("GET /b", 404, "")], &["POST /a", "GET /b", UNDO], false),
        (&[("POST /a", 303, "/b"), ("GET /b", 503, "")], &["POST /a", "GET /b", UNDO], false),
        (&[("POST /a", 303, "")], &["POST /a", UNDO], false),
        (&[("POST /a", 301, "/b")], &["POST /a", UNDO], false),
        (&[("POST /a", 302, "/login")], &["POST /a", UNDO], false),
        (&[("POST /a", 308, "/b"), ("POST /b", 307, "/a")], &["POST /a", "POST /b"], false),
    ];
    let flow = "
steps:
  a: {post: '${env.URL}/a', body: 1, follow_redirects: true, retry: 3, undo: {delete: '${env.URL}/undo'}}
";
    for (routes, lines, succeeds) in cases {
        let backend = redirecting(routes).await;
        assert_eq!(backend.run(flow, "{}").await.result().is_ok(), succeeds, "{routes:?}");
        assert_eq!(backend.lines(), lines);
        let requests = backend.requests();
        for request in requests.iter().filter(|request| request.line != UNDO) {
            let sent = (&*request.body, request.header("idempotency-key"));
            let of_write = ("1", requests[0].header("idempotency-key"));
            assert_eq!(sent, if request.line.starts_with("POST") { of_write } else { ("", vec![]) });
        }
    }
}

#[tokio::test]
async fn a_search_that_has_moved_keeps_its_body_and_an_accepted_redirect_is_the_answer() {
    for (keys, lines) in
        [("read_only: true", &["POST /a", "POST /a/"][..]), ("accept_status: 301", &["POST /a"])]
    {
        let backend = redirecting(&[("POST /a", 301, "/a/")]).await;
        let flow =
            format!("steps: {{a: {{post: '${{env.URL}}/a', body: 1, follow_redirects: true, {keys}}}}}");
        assert_eq!(backend.run(&flow, "{}").await.status(), Status::Succeeded);
        assert_eq!(backend.lines(), lines);
        assert!(backend.requests().iter().all(|request| request.body == "1"));
    }
}

#[tokio::test(start_paused = true)]
async fn no_retry_sends_a_write_again_after_a_303() {
    for (retry, result) in [
        ("{attempts: 3, attempt_timeout: 1s}", "{reply: 7, delay: 1m}"),
        ("{attempts: 3, when: '${error.status == 503}'}", "{status: 503}"),
        ("{attempts: 3, when: '${true}', attempt_timeout: 1s}", "{reply: 7, delay: 1m}"),
    ] {
        let flow = format!(
            "steps: {{a: {{post: '${{env.URL}}/a', follow_redirects: true, retry: {retry}, fallback: 0}}}}\noutput: ${{steps.a}}"
        );
        let tests = format!(
            "
tests:
  all:
    mocks: {{a: [{{status: 303, headers: {{location: /b}}}}, {result}]}}
    expect: {{status: degraded, output: 0, calls: {{a: [{{method: POST}}, {{method: GET}}]}}}}
"
        );
        passes(&flow, &tests).await;
    }
}

#[tokio::test]
async fn a_get_that_writes_is_not_led_back_to_its_own_url() {
    let backend = redirecting(&[("GET /pay", 303, "/result"), ("GET /result", 302, "/pay")]).await;
    let flow = "steps: {a: {get: '${env.URL}/pay', read_only: false, follow_redirects: true, retry: 3}}";
    assert!(backend.result(flow, "{}").await.contains("the write has been sent there already"));
    assert_eq!(backend.lines(), ["GET /pay", "GET /result"]);
}

#[tokio::test(start_paused = true)]
async fn a_mock_can_redirect() {
    let flow = "steps: {a: {post: '${env.URL}/a', follow_redirects: true}}\noutput: ${steps.a}";
    let tests = "
tests:
  all:
    mocks: {a: [{status: 303, headers: {location: /b}}, {reply: 7}]}
    expect: {output: 7, calls: {a: [{method: POST, path: /a}, {method: GET, path: /b}]}}
";
    passes(flow, tests).await;
}

#[tokio::test]
async fn a_list_in_a_path_is_its_segments() {
    for (url, expected) in [
        ("/a/${['b c', 'd/e', 1]}.txt", "GET /a/b%20c/d%2Fe/1.txt"),
        ("/a/${urlEncode('b/c')}", "GET /a/b%2Fc"),
        ("/a/${['b', '..', 'c']}", "makes a path segment that is `..`"),
        ("/a/${'b//c'.split('/')}", "makes a path segment that is empty"),
        ("/a/${[]}", "is an empty list"),
        ("/a/${['b', null]}", "is null, which cannot stand in a URL"),
        ("/a?b=${['c', 'd']}", "can stand only in a URL's path"),
        ("/a/${range(100000)}", "longer than 60000 bytes"),
    ] {
        let backend = Backend::always(json(200, "1")).await;
        let result = backend.result(&format!("steps: {{a: {{get: \"${{env.URL}}{url}\"}}}}"), "{}").await;
        let outcome = backend.lines().pop().unwrap_or(result);
        assert!(outcome.contains(expected), "{outcome}");
    }
}
