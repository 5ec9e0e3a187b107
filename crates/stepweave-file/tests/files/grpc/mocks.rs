//! `grpc` in flow tests.

use super::{PROTO, with_service};
use crate::flow_tests::passes_with;

async fn passes(flow: &str, tests: &str) {
    passes_with(&[("flow.yaml", flow), ("kinds.proto", PROTO)], tests).await;
}

#[tokio::test(start_paused = true)]
async fn a_mock_is_a_message_or_a_code() {
    let flow = "
steps:
  a:
    service: api
    grpc: test.Api/Read
    body: {count: 2}
    headers: {x-tenant: t1}
    retry: 2
    accept_status: 404
    fail_when: {condition: '${reply.count < 0}', status: 503}
output: ${steps.a}
";
    let tests = "
tests:
  defaults are filled in:
    mocks: {a: {reply: {count: 3}}}
    expect:
      output: {item_name: '', count: 3}
      calls: {a: [{method: test.Api/Read, body: {count: 2}, headers: {x-tenant: t1}}]}
  a wrong field is found:
    mocks: {a: {reply: {cuont: 3}}}
    expect: {error: {step: a, message: has no field `cuont`}}
  a code:
    mocks: {a: {code: ABORTED, reply: try later}}
    expect: {error: {status: 409, code: ABORTED, message: 'answered ABORTED: try later'}, calls: {a: 1}}
  a status:
    mocks: {a: {status: 503}}
    expect: {error: {status: 503, code: UNAVAILABLE}, calls: {a: 2}}
  an accepted code:
    mocks: {a: {code: NOT_FOUND, reply: gone}}
    expect: {output: {code: NOT_FOUND, message: gone, details: []}}
  a failure that came as a success:
    mocks: {a: {reply: {count: -1}}}
    expect: {error: {status: 503}, calls: {a: 2}}
  the server names a pause:
    mocks:
      a:
        - {code: RESOURCE_EXHAUSTED, reply: {details: [{'@type': x/google.rpc.RetryInfo, retry_delay: 7s}]}}
        - {reply: {}}
    expect: {status: succeeded, elapsed: 7s}
";
    passes(&with_service(flow), tests).await;
}

#[tokio::test(start_paused = true)]
async fn a_services_retry_covers_only_methods_that_read() {
    let flow = "
steps:
  write: {service: api, grpc: test.Api/Write, optional: true}
  said: {service: api, grpc: test.Api/Write, read_only: true, optional: true}
  declared: {service: api, grpc: test.Api/Read, optional: true}
";
    let tests = "
mocks: {write: {status: 503}, said: {status: 503}, declared: {status: 503}}
tests: {down: {expect: {calls: {write: 1, said: 3, declared: 3}}}}
";
    passes(&with_service(flow).replace("proto:", "retry: 3, proto:"), tests).await;
}
