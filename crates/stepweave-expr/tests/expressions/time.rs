//! Dates and durations as backends write them.

use std::time::{Duration, UNIX_EPOCH};

use crate::*;

#[test]
fn a_timestamp_is_read_in_its_usual_forms() {
    for (text, expected) in [
        ("2024-03-01", "2024-03-01T00:00:00Z"),
        ("2024-03-01 10:00:00", "2024-03-01T10:00:00Z"),
        ("2024-03-01T10:00", "2024-03-01T10:00:00Z"),
        ("2024-03-01T10:00:00+0700", "2024-03-01T03:00:00Z"),
        ("2024-03-01 10:00:00.123456+07", "2024-03-01T03:00:00.123456Z"),
        ("2024-03-01 10:00:00 -03:30", "2024-03-01T13:30:00Z"),
        (" 2024-03-01 10:00:00 UTC ", "2024-03-01T10:00:00Z"),
        ("2024-03-01t10:00:00z", "2024-03-01T10:00:00Z"),
        ("Fri, 01 Mar 2024 10:00:00 GMT", "2024-03-01T10:00:00Z"),
        ("Fri, 01 Mar 2024 10:00:00 UTC", "2024-03-01T10:00:00Z"),
    ] {
        check(&[(&format!("timestamp('{text}')"), &format!("{expected:?}"))]);
    }
    for text in [
        "01/03/2024",
        "24-03-01",
        "2024-02-30",
        "2024-03-01 10",
        "2024-03-01 10:00:99",
        "2024-03-01 10:00 07:00",
        "2024-03-01T10:00+0760",
        "01 Mar 2024 10:00:00 A",
        "1709287200",
        "é€",
    ] {
        check_failures(&[(
            &format!("timestamp('{text}')"),
            "write a real date and time as in `2024-03-01T10:00:00Z`",
        )]);
    }
    check_failures(&[
        ("timestamp('9999-12-31T23:00:00-02:00')", "from 1 to 9999"),
        ("timestamp(1709287200000)", "it takes seconds"),
    ]);
    check(&[("timestamp(253402300799)", r#""9999-12-31T23:59:59Z""#)]);
}

#[test]
fn a_local_time_is_read_in_the_zone_that_is_given() {
    check(&[
        ("timestamp('2024-03-01', 'Asia/Shanghai')", r#""2024-02-29T16:00:00Z""#),
        ("timestamp('2024-03-01 10:00', '-02:00')", r#""2024-03-01T12:00:00Z""#),
        ("timestamp('2024-03-01 10:00Z', 'Asia/Shanghai')", r#""2024-03-01T10:00:00Z""#),
        ("timestamp('2024-10-27 02:30', 'Europe/Paris')", r#""2024-10-27T00:30:00Z""#),
    ]);
    check_failures(&[
        ("timestamp('2024-03-31 02:30', 'Europe/Paris')", "the clocks skip"),
        ("timestamp('2024-03-01T10:00:00Z', 'Paris')", "as in `Europe/Paris`"),
        ("timestamp('2024-03-01', 'Paris')", "as in `Europe/Paris`"),
    ]);
}

#[test]
fn other_crates_read_time_by_the_same_rules() {
    assert_eq!(parse_timestamp("1970-01-02").unwrap(), UNIX_EPOCH + Duration::from_secs(86_400));
    assert_eq!(parse_duration("1d 1s"), Ok(Duration::from_secs(86_401)));
    assert_eq!(parse_duration("-1s"), Ok(Duration::ZERO));
    assert!(parse_duration("PT1H").unwrap_err().to_string().contains("as in `1h30m`"));
}
