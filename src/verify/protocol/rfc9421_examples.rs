//! The signed requests among the examples of RFC 9421, "HTTP Message Signatures", by A. Backman, J. Richer
//! and M. Sporny. The messages, keys and signatures are the RFC's. B.2.4 signs a response, so it is not here.

use std::time::{Duration, SystemTime};

use http::{Request, request::Parts};
use sfv::{Dictionary, ListEntry, Parser};

use super::rfc9421::base;
use crate::{
    clock::SharedClock,
    crypto::decode,
    refusal::RefusalKind,
    scheme::{self, Content, Encoding, Setting},
    verify::Engine,
};

struct Key {
    id: &'static str,
    algorithm: &'static str,
    text: &'static str,
}

/// Appendices B.1.2 to B.1.5.
const RSA_PSS: Key = Key {
    id: "test-key-rsa-pss",
    algorithm: "rsa-pss-sha512",
    text: "MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAr4tmm3r20Wd/PbqvP1s2\
           +QEtvpuRaV8Yq40gjUR8y2Rjxa6dpG2GXHbPfvMs8ct+Lh1GH45x28Rw3Ry53mm+\
           oAXjyQ86OnDkZ5N8lYbggD4O3w6M6pAvLkhk95AndTrifbIFPNU8PPMO7OyrFAHq\
           gDsznjPFmTOtCEcN2Z1FpWgchwuYLPL+Wokqltd11nqqzi+bJ9cvSKADYdUAAN5W\
           Utzdpiy6LbTgSxP7ociU4Tn0g5I6aDZJ7A8Lzo0KSyZYoA485mqcO0GVAdVw9lq4\
           aOT9v6d+nb4bnNkQVklLQ3fVAvJm+xdDOp9LCNCN48V2pnDOkFV6+U9nV5oyc6XI\
           2wIDAQAB",
};
const P256: Key = Key {
    id: "test-key-ecc-p256",
    algorithm: "ecdsa-p256-sha256",
    text: "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEqIVYZVLCrPZHGHjP17CTW0/+D9Lf\
           w0EkjqF7xB4FivAxzic30tMM4GF+hR6Dxh71Z50VGGdldkkDXZCnTNnoXQ==",
};
const ED25519: Key = Key {
    id: "test-key-ed25519",
    algorithm: "ed25519",
    text: "MCowBQYDK2VwAyEAJrQLj5P/89iXES9+vFgrIy29clF9CC/oPPsw3c5D0bs=",
};
const SHARED: Key = Key {
    id: "test-shared-secret",
    algorithm: "hmac-sha256",
    text: "uzvJfB4u3N0Jy4T7NZ75MDVcr8zSTInedJtkgcu46YW4XByzNJjxBdtjUkdJPBtbmHhIDi6pcl8jsasjlTMtDQ==",
};

struct Example {
    section: &'static str,
    key: Key,
    input: &'static str,
    signature: &'static str,
    /// Whether it covers all that the preset requires.
    covers_enough: bool,
}

const EXAMPLES: [Example; 6] = [
    Example {
        section: "B.2.1",
        key: RSA_PSS,
        input: r#"();created=1618884473;keyid="test-key-rsa-pss";nonce="b3k2pp5k7z-50gnwp.yemd""#,
        signature: "d2pmTvmbncD3xQm8E9ZV2828BjQWGgiwAaw5bAkgibUopemLJcWDy/lkbbHAve4cRAtx31Iq786U7it++wgGxbtRxf8Udx7zFZsckzXaJMkA7ChG52eSkFxykJeNqsrWH5S+oxNFlD4dzVuwe8DhTSja8xxbR/Z2cOGdCbzR72rgFWhzx2VjBqJzsPLMIQKhO4DGezXehhWwE56YCE+O6c0mKZsfxVrogUvA4HELjVKWmAvtl6UnCh8jYzuVG5WSb/QEVPnP5TmcAnLH1g+s++v6d4s8m0gCw1fV5/SITLq9mhho8K3+7EPYTU8IU1bLhdxO5Nyt8C8ssinQ98Xw9Q==",
        covers_enough: false,
    },
    Example {
        section: "B.2.2",
        key: RSA_PSS,
        input: r#"("@authority" "content-digest" "@query-param";name="Pet");created=1618884473;keyid="test-key-rsa-pss";tag="header-example""#,
        signature: "LjbtqUbfmvjj5C5kr1Ugj4PmLYvx9wVjZvD9GsTT4F7GrcQEdJzgI9qHxICagShLRiLMlAJjtq6N4CDfKtjvuJyE5qH7KT8UCMkSowOB4+ECxCmT8rtAmj/0PIXxi0A0nxKyB09RNrCQibbUjsLS/2YyFYXEu4TRJQzRw1rLEuEfY17SARYhpTlaqwZVtR8NV7+4UKkjqpcAoFqWFQh62s7Cl+H2fjBSpqfZUJcsIk4N6wiKYd4je2U/lankenQ99PZfB4jY3I5rSV2DSBVkSFsURIjYErOs0tFTQosMTAoxk//0RoKUqiYY8Bh0aaUEb0rQl3/XaVe4bXTugEjHSw==",
        covers_enough: false,
    },
    Example {
        section: "B.2.3",
        key: RSA_PSS,
        input: r#"("date" "@method" "@path" "@query" "@authority" "content-type" "content-digest" "content-length");created=1618884473;keyid="test-key-rsa-pss""#,
        signature: "bbN8oArOxYoyylQQUU6QYwrTuaxLwjAC9fbY2F6SVWvh0yBiMIRGOnMYwZ/5MR6fb0Kh1rIRASVxFkeGt683+qRpRRU5p2voTp768ZrCUb38K0fUxN0O0iC59DzYx8DFll5GmydPxSmme9v6ULbMFkl+V5B1TP/yPViV7KsLNmvKiLJH1pFkh/aYA2HXXZzNBXmIkoQoLd7YfW91kE9o/CCoC1xMy7JA1ipwvKvfrs65ldmlu9bpG6A9BmzhuzF8Eim5f8ui9eH8LZH896+QIF61ka39VBrohr9iyMUJpvRX2Zbhl5ZJzSRxpJyoEZAFL2FUo5fTIztsDZKEgM4cUA==",
        covers_enough: true,
    },
    Example {
        section: "B.2.5",
        key: SHARED,
        input: r#"("date" "@authority" "content-type");created=1618884473;keyid="test-shared-secret""#,
        signature: "pxcQw6G3AjtMBQjwo8XzkZf/bws5LelbaMk5rGIGtE8=",
        covers_enough: false,
    },
    Example {
        section: "B.2.6",
        key: ED25519,
        input: r#"("date" "@method" "@path" "@authority" "content-type" "content-length");created=1618884473;keyid="test-key-ed25519""#,
        signature: "wqcAqbmYJ2ji2glfAMaRy4gruYYnx2nEFN2HN6jrnDnQCK1u02Gb04v9EDgwUPiu4A0w6vuQv5lIp5WPpBKRCw==",
        covers_enough: false,
    },
    Example {
        section: "4.3",
        key: P256,
        input: r#"("@method" "@authority" "@path" "content-digest" "content-type" "content-length");created=1618884475;keyid="test-key-ecc-p256""#,
        signature: "X5spyd6CFnAG5QnDyHfqoSNICd+BUP4LYMz2Q0JXlb//4Ijpzp+kve2w4NIyqeAuM7jTDX+sNalzA8ESSaHD3A==",
        covers_enough: true,
    },
];

const BODY: &str = r#"{"hello": "world"}"#;
const DIGEST: &str = "sha-512=:WZDPaVn/7XgHaAy8pmojAkGWoRx2UFChF41A2svX+TaPm+AbwAgBWnrIiYllu7BNNyealdVLvRwEmTHWXvJwew==:";

impl Example {
    fn head(&self) -> Parts {
        let request = Request::post("https://example.com/foo?param=Value&Pet=dog")
            .header("host", "example.com")
            .header("date", "Tue, 20 Apr 2021 02:07:55 GMT")
            .header("content-type", "application/json")
            .header("content-digest", DIGEST)
            .header("content-length", "18")
            .header("signature-input", format!("sig={}", self.input))
            .header("signature", format!("sig=:{}:", self.signature));
        request.body(()).unwrap().into_parts().0
    }

    fn engine(&self) -> Engine {
        let scheme = scheme::rfc9421()
            .setting(Setting::Keyid, self.key.id)
            .setting(Setting::Alg, self.key.algorithm)
            .public_origin("https://example.com");
        let clock = || SystemTime::UNIX_EPOCH + Duration::from_secs(1_618_884_480);
        Engine::new(scheme, SharedClock::new(clock)).unwrap()
    }
}

#[test]
fn each_signature_is_over_the_base_that_we_make() {
    for example in EXAMPLES {
        let (head, keys) = (example.head(), example.engine().keys(None, [example.key.text]));
        let inputs: Dictionary = Parser::new(&head.headers["signature-input"]).parse().unwrap();
        let ListEntry::InnerList(input) = &inputs[0] else { panic!("not a list") };
        let base = base(input, &head.method, &head.uri, &head.headers).unwrap();
        let signature = decode(example.signature.as_bytes(), Encoding::Base64).unwrap();
        let entry = keys.unwrap().entries()[0].clone();
        let signs = |base| entry.key.verifies(entry.algorithm, &Content::of(base), &signature);
        assert!(signs(&base) && !signs(&base[1..]), "{}", example.section);
    }
}

#[test]
fn the_preset_takes_only_those_that_cover_the_method_the_url_and_the_body() {
    for example in EXAMPLES {
        let (parts, engine) = (example.head(), example.engine());
        let keys = engine.keys(None, [example.key.text]).unwrap();
        let verdict = engine.check_body(&engine.check_head(&parts).unwrap(), BODY.into(), &keys);
        let expected = (!example.covers_enough).then_some(RefusalKind::IncompleteSignature);
        assert_eq!(verdict.err().map(|refusal| refusal.kind()), expected, "{}", example.section);
    }
}
