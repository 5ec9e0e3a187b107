//! Digests and signatures, and the secrets that they are made from.

use crate::*;

/// The expected values are those of Python's `hashlib` and `hmac`.
#[test]
fn each_algorithm_gives_its_digest_and_its_hmac() {
    for (name, digest, signature) in [
        ("md5", "66ddcd97cfdeabb2f6fb8a999b4bc76f", "750c783e6ab0b503eaa86e310a5db738"),
        ("sha1", "bf15be717ac1b080b4f1c456692825891ff5073d", "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"),
        (
            "sha256",
            "4a99557e4033c3539de2eb65472017cad5f9557f7a0625a09f1c3f6e2ba69c4c",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        (
            "sha384",
            "41a2ddb34dca0b400fa9b73a368307acbed758e85ce50527d1655a263a10e20eefa18f8116767a128877a97c11160a26",
            "af45d2e376484031617f78d2b58a6b1b9c7ef464f5a01b47e42ec3736322445e8e2240ca5e69e2c78b3239ecfab21649",
        ),
        (
            "sha512",
            "9e2ad28633f24451bd4f3c1cb20586a21a44c3aeedbdc01b9cc8fa72917ea7bd689c82b8bf1fef89b911cf8cc46fa2c1ccc10087b2094fd4d3350ecd88526a2c",
            "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea2505549758bf75c05a994a6d034f65f8f0e6fdcaeab1a34d4a6b4b636e070a38bce737",
        ),
    ] {
        check(&[
            (&format!("hex({name}('é'))"), &format!("{digest:?}")),
            (
                &format!("hex(hmac('{name}', b'Jefe', 'what do ya want for nothing?'))"),
                &format!("{signature:?}"),
            ),
        ]);
    }
    check(&[(
        "[hmac('SHA-256', 'k', 'd') == hmac('sha256', b'k', b'd'), type(md5(''))]",
        r#"[true,"bytes"]"#,
    )]);
}

#[test]
fn what_is_missing_is_never_signed_and_never_matches() {
    check(&[
        ("[secureEquals('ab', 'ab'), secureEquals(b'ab', b'ab')]", "[true,true]"),
        ("[secureEquals('ab', 'ac'), secureEquals('ab', 'a'), secureEquals('a', '')]", "[false,false,false]"),
        (
            "[secureEquals(null, 'null'), secureEquals(b'', null), secureEquals(null, null)]",
            "[false,false,false]",
        ),
    ]);
    check_failures(&[
        ("hmac('sha256', item.none, 'data')", "does not apply to a string and null and a string"),
        ("hmac('sha256', '', 'data')", "its key is empty"),
        ("hmac('sha256', b'', 'data')", "its key is empty"),
        ("sha256(item.rows)", "does not apply to a list"),
        ("hmac('key', 'data', 'sha256')", "its first argument must be one of `sha256`"),
        ("secureEquals('00', sha256(''))", "convert the bytes with `hex`"),
    ]);
}

#[test]
fn what_is_made_of_a_secret_is_one_too() {
    let derived = |text| {
        let secrets = compile(text).unwrap().derived_secrets(&Item(EvalLimits::default()));
        Vec::from_iter(secrets.iter().map(|secret| secret.to_text().into_owned()))
    };
    for text in [
        "'id ' + hex(env.KEY)",
        "cel.bind(key, env.KEY, cel.bind(n, 1, [hex(key)]))",
        "env.KEY.optMap(key, hex(key))",
        "'%s: %x'.format([item.name, env.KEY])",
    ] {
        assert!(derived(text).contains(&"733363723374".into()), "{text}");
        assert!(!derived(text).contains(&"Ann".into()), "{text}");
    }
    assert_eq!(derived("urlEncode(env.KEY + '/')"), ["s3cr3t%2F"]);
    assert_eq!(derived(r#"parseJson('{"a": ["' + env.KEY + '!"]}').a"#), ["s3cr3t!"]);
    assert_eq!(derived("base64.encode(hmac('md5', env.KEY, item.name))")[0].len(), 24);
    assert!(derived("[hex(item.name), toJson([env.KEY, item.name])]").is_empty());
}
