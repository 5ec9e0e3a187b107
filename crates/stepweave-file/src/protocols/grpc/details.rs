//! The details of an error, which servers send as a `google.rpc.Status` in the trailer `grpc-status-details-bin`.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use prost_reflect::DescriptorPool;
use protox::file::{File, FileResolver, GoogleFileResolver};
use stepweave_expr::{Value, parse_duration};

use super::message;

const FILE_NAME: &str = "details.proto";

/// The details that are common enough to be read without the service's own descriptors of them.
const COMMON_DETAILS: &str = r#"
syntax = "proto3";
package google.rpc;
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";

message Status { repeated google.protobuf.Any details = 3; }
message ErrorInfo { string reason = 1; string domain = 2; map<string, string> metadata = 3; }
message RetryInfo { google.protobuf.Duration retry_delay = 1; }
message BadRequest {
  message FieldViolation { string field = 1; string description = 2; }
  repeated FieldViolation field_violations = 1;
}
"#;

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut compiler = protox::Compiler::with_file_resolver(BuiltIn);
    compiler.open_file(FILE_NAME).expect("the text is a valid proto file").descriptor_pool()
});

struct BuiltIn;

impl FileResolver for BuiltIn {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match name {
            FILE_NAME => File::from_source(name, COMMON_DETAILS),
            _ => GoogleFileResolver::new().open_file(name),
        }
    }
}

/// The list of details. It is empty if they cannot be read, since the code and the message still stand.
pub(super) fn decode(status: Bytes, of_service: &DescriptorPool, limit: usize) -> Value {
    let details = || {
        let descriptor = POOL.get_message_by_name("google.rpc.Status")?;
        message::decode(descriptor, status, Some(of_service), limit).ok()?.field("details").cloned()
    };
    details().unwrap_or_else(|| Value::list([]))
}

/// The pause that a `RetryInfo` among the details asks for.
pub(super) fn retry_delay(details: &Value) -> Option<Duration> {
    let Value::List(details) = details else { return None };
    let is_retry_info = |detail: &&Value| {
        detail.field("@type").is_some_and(|url| url.to_text().ends_with("/google.rpc.RetryInfo"))
    };
    parse_duration(&details.iter().find(is_retry_info)?.field("retry_delay")?.to_text()).ok()
}
