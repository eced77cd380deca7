//! Compiling the `.proto` text that a registry holds, with its imports. No file is read.

use std::collections::HashMap;

use prost_reflect::FileDescriptor;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::formats::registry::Fetched;

const MAIN: &str = "millrace-main.proto";
/// The compiler recurses.
const MAX_NESTING: i32 = 64;

/// The imports that a registry has built in, beyond `google/protobuf`: each one's path, package and wire layout.
const BUILT_IN: [(&str, &str, &str); 8] = [
    (
        "confluent/meta.proto",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    (
        "google/type/interval.proto",
        "google.type",
        r#"import "google/protobuf/timestamp.proto";
        message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#,
    ),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

struct Sources(HashMap<String, String>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        GoogleFileResolver::new()
            .open_file(name)
            .or_else(|missing| File::from_source(name, self.0.get(name).ok_or(missing)?))
    }
}

/// The error is words that follow the schema's name.
pub fn compile(fetched: &Fetched) -> Result<FileDescriptor, String> {
    let (text, references) = fetched.of_kind("PROTOBUF")?;
    let built_in = BUILT_IN
        .map(|(path, package, body)| (path.to_owned(), format!("syntax = \"proto3\"; package {package}; {body}")));
    let sources: HashMap<_, _> =
        built_in.into_iter().chain(references.iter().cloned()).chain([(MAIN.into(), text.into())]).collect();
    if sources.values().any(|source| nesting(source) > MAX_NESTING) {
        return Err(format!("is nested over {MAX_NESTING} levels deep"));
    }
    let mut compiler = protox::Compiler::with_file_resolver(Sources(sources));
    compiler.open_file(MAIN).map_err(|error| format!("does not compile: {error}"))?;
    compiler.descriptor_pool().get_file_by_name(MAIN).ok_or_else(|| "does not compile".into())
}

fn nesting(source: &str) -> i32 {
    let steps = source.bytes().map(|byte| i32::from(byte == b'{') - i32::from(byte == b'}'));
    steps.fold((0, 0), |(depth, most), step| ((depth + step).max(0), most.max(depth + step))).1
}
