//! Where descriptors come from, and how they are kept.

use prost_reflect::prost::Message;
use stepweave_file::unstable::serving::Generation;
use stepweave_file::unstable::stored::StoredFile;

use super::checks::checked;
use super::server::{Answer, Server};
use super::{PROTO, with_service};
use crate::result;

const CALL: &str = "steps: {a: {service: api, grpc: shop.Api/Get, body: {cents: 5}}}\noutput: ${steps.a}";

#[test]
fn a_problem_points_into_its_proto_file() {
    let cases = [
        ("message A {\n  string a = ;\n}", "kinds.proto:3:14"),
        ("// 库存\nmessage A { Absent a = 1; }", "kinds.proto:3:13"),
        ("import \"absent.proto\";", "cannot find absent.proto"),
        ("import \"kinds.proto\";", "import each other"),
        ("import \"other.proto\";", "other.proto:1:1"),
        ("message A {", "kinds.proto:2"),
    ];
    for (text, expected) in cases {
        let proto = format!("syntax = \"proto3\";\n{text}");
        let files = [("flow.yaml", &*with_service(CALL)), ("kinds.proto", &proto), ("other.proto", "库")];
        let problems = checked(&files);
        assert!(problems.contains(expected) && !problems.contains("flow.yaml"), "{problems}");
    }
}

#[tokio::test]
async fn imports_are_found_watched_and_stored() {
    let services = "
api: {url: '${env.URL}', proto: [protos/shop/v1/money.proto, protos/shop/v1/api.proto], import_paths: vendor}
unused: {url: 'grpc://unused.test:1', proto: absent.proto}
";
    let api = r#"syntax = "proto3"; package shop; import "shop/v1/money.proto";
        service Api { rpc Get(Money) returns (Money); }"#;
    let money = r#"syntax = "proto2"; package shop; import "iso/currency.proto";
        message Money { required int64 cents = 1; optional iso.Currency currency = 2 [default = EUR]; }"#;
    let folder = crate::folder(&[
        ("flows/flow.yaml", &format!("services: ../shared/services.yaml\n{CALL}")),
        ("shared/services.yaml", services),
        ("shared/protos/shop/v1/api.proto", api),
        ("shared/protos/shop/v1/money.proto", money),
        ("shared/vendor/iso/currency.proto", "package iso; enum Currency { USD = 1; EUR = 2; }"),
    ]);
    let loader = Server::start(&[Answer::Echo]).await.loader();
    let served =
        Generation::load(&loader, &[folder.path().join("flows/flow.yaml")], &[]).unwrap().flows.remove(0);
    let watched =
        Vec::from_iter(served.sources.iter().map(|path| path.file_name().unwrap().to_str().unwrap()));
    assert_eq!(watched, ["flow.yaml", "services.yaml", "money.proto", "currency.proto", "api.proto"]);

    let archive = StoredFile(served.flow).archive().to_owned();
    drop(folder);
    let restored = StoredFile::restore(&loader, &archive).unwrap();
    assert_eq!(result(&restored.0.run(&()).unwrap().await), r#"{"cents":5,"currency":"EUR"}"#);
}

#[tokio::test]
async fn a_descriptor_set_is_read_and_stored() {
    let flow = with_service(
        "steps: {a: {service: api, grpc: test.Api/Read, hedge: 1s, body: {count: 5}}}\noutput: ${steps.a.count}",
    );
    let folder =
        crate::folder(&[("flow.yaml", &flow.replace("kinds.proto", "kinds.binpb")), ("kinds.proto", PROTO)]);
    let mut compiler = protox::Compiler::new([folder.path()]).unwrap();
    let set = compiler.open_file("kinds.proto").unwrap().file_descriptor_set();
    std::fs::write(folder.path().join("kinds.binpb"), set.encode_to_vec()).unwrap();

    let mut loader = Server::start(&[Answer::Echo]).await.loader();
    let archive = StoredFile(loader.load(folder.path().join("flow.yaml")).unwrap()).archive().to_owned();
    drop(folder);
    let restored = StoredFile::restore(&loader, &archive).unwrap();
    assert_eq!(result(&restored.0.run(&()).unwrap().await), "5");
}

#[tokio::test]
async fn a_cached_reply_is_not_used_once_its_proto_has_changed() {
    let flow = with_service("steps: {a: {service: api, grpc: test.Api/Read, cache: 1h}}\noutput: ${steps.a}");
    let folder = crate::folder(&[("flow.yaml", &flow)]);
    let mut loader = Server::start(&[Answer::Echo]).await.loader();
    for name in ["count", "amount"] {
        std::fs::write(folder.path().join("kinds.proto"), PROTO.replace("count", name)).unwrap();
        let run = loader.load(folder.path().join("flow.yaml")).unwrap().run(&()).unwrap().await;
        assert_eq!(result(&run), format!(r#"{{"item_name":"","{name}":0}}"#));
    }
}
