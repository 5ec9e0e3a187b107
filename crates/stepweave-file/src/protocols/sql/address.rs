//! A database's URL. It holds a password, so no error quotes it.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};
use stepweave_expr::{PERCENT_ENCODED, Part};
use url::{Host, Url};

/// What is encoded in a URL's credentials. `:` is not, since one variable may hold `user:password`.
const IN_CREDENTIALS: &AsciiSet = &PERCENT_ENCODED.remove(b':');

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Dialect {
    Postgres,
    /// MySQL and MariaDB.
    MySql,
}

impl Dialect {
    pub fn of_url(url: &str) -> Option<Self> {
        match &*url.split_once("://")?.0.to_ascii_lowercase() {
            "postgres" | "postgresql" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::MySql),
            _ => None,
        }
    }
}

/// The values of libpq's `sslmode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub dialect: Dialect,
    /// A name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: TlsMode,
    pub root_certificates: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub connect_timeout: Duration,
    pub application_name: Option<String>,
    pub options: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum AddressError {
    #[error("`sql` needs a service whose URL begins with `postgres://` or `mysql://`")]
    Scheme,
    #[error("the database's URL is not valid: {0}")]
    Malformed(#[from] url::ParseError),
    #[error("the database's URL has an `@` or a `#` that leaves its host in doubt")]
    Ambiguous,
    #[error("the database's URL has no {0}")]
    Missing(&'static str),
    #[error("the database's URL has the unknown parameter `{0}`")]
    UnknownParameter(String),
    #[error("the database's URL has an unknown `sslmode`")]
    UnknownTlsMode,
    #[error("`connect_timeout` in the database's URL must be a whole number of seconds, from 1 to 65535")]
    ConnectTimeout,
    #[error("the database's URL needs both `sslcert` and `sslkey`, or neither")]
    HalfIdentity,
    #[error("the database's URL has an `sslmode` that is too weak for its `sslrootcert`")]
    WeakTlsMode,
}

impl AddressError {
    pub fn help(&self) -> &'static str {
        match self {
            Self::Malformed(_) | Self::Ambiguous => {
                "in a password, write `%2F` for `/`, `%3F` for `?` and `%23` for `#`"
            }
            Self::UnknownParameter(_) => {
                "it can have `sslmode`, `sslrootcert`, `sslcert`, `sslkey` and `connect_timeout`, and for PostgreSQL \
                 `application_name` and `options`"
            }
            Self::UnknownTlsMode => "write `disable`, `prefer`, `require`, `verify-ca` or `verify-full`",
            Self::WeakTlsMode => "write `sslmode=verify-full`, or leave out `sslrootcert`",
            Self::Scheme | Self::Missing(_) | Self::ConnectTimeout | Self::HalfIdentity => {
                "a whole URL is `postgres://user:password@host:5432/database?sslmode=verify-full`"
            }
        }
    }
}

/// Fills in a URL's variables. One that stands among the credentials is encoded, so that any password works there.
pub(super) fn fill_in(parts: &[Part], env: impl Fn(&str) -> String) -> String {
    let is_at_sign = |part: &Part| matches!(part, Part::Text(text) if text.contains('@'));
    let mut url = String::new();
    for (index, part) in parts.iter().enumerate() {
        match part {
            Part::Text(text) => url += text,
            Part::Expression(expression) => {
                let value = expression.as_env().map(&env).unwrap_or_default();
                if url.contains("://") && parts[index..].iter().any(is_at_sign) {
                    url.extend(utf8_percent_encode(value.trim_end_matches(['\r', '\n']), IN_CREDENTIALS));
                } else {
                    url += value.trim();
                }
            }
        }
    }
    url
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        let dialect = Dialect::of_url(text).ok_or(AddressError::Scheme)?;
        let url = Url::parse(text)?;
        let has_stray_at_sign = url.path().contains('@')
            || url.query().is_some_and(|query| {
                query.split('&').any(|pair| pair.split('=').next().is_some_and(|name| name.contains('@')))
            });
        if has_stray_at_sign || url.fragment().is_some() {
            return Err(AddressError::Ambiguous);
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let host = match url.host().ok_or(AddressError::Missing("host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let mut address = Self {
            dialect,
            host,
            port: url.port().unwrap_or(if dialect == Dialect::Postgres { 5432 } else { 3306 }),
            user: decoded(url.username()),
            password: url.password().map(decoded),
            database: Some(decoded(url.path().trim_start_matches('/'))).filter(|name| !name.is_empty()),
            tls: TlsMode::VerifyFull,
            root_certificates: None,
            identity: None,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            application_name: None,
            options: None,
        };

        let (mut mode, mut certificate, mut key) = (None, None, None);
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = decoded(value);
            match (name, dialect) {
                ("user", _) => address.user = value,
                ("password", _) => address.password = Some(value),
                ("sslmode" | "ssl-mode", _) => mode = Some(TlsMode::parse(&value)?),
                ("sslrootcert" | "ssl-ca", _) => address.root_certificates = Some(value.into()),
                ("sslcert" | "ssl-cert", _) => certificate = Some(value.into()),
                ("sslkey" | "ssl-key", _) => key = Some(value.into()),
                ("connect_timeout", _) => {
                    let Ok(seconds @ 1..) = value.parse::<u16>() else {
                        return Err(AddressError::ConnectTimeout);
                    };
                    address.connect_timeout = Duration::from_secs(seconds.into());
                }
                ("application_name", Dialect::Postgres) => address.application_name = Some(value),
                ("options", Dialect::Postgres) => address.options = Some(value),
                ("charset", Dialect::MySql) if value == "utf8mb4" => {}
                _ => return Err(AddressError::UnknownParameter(name.into())),
            }
        }
        if address.user.is_empty() {
            return Err(AddressError::Missing("user"));
        }
        address.identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(AddressError::HalfIdentity),
        };
        // libpq's word for the system's own authorities.
        let names_system = address.root_certificates.take_if(|path| path.as_os_str() == "system").is_some();
        address.tls = match (mode, address.root_certificates.is_some()) {
            // Anyone can get a certificate from those authorities, so only its name proves anything.
            (Some(mode), _) if names_system && mode != TlsMode::VerifyFull => {
                return Err(AddressError::WeakTlsMode);
            }
            (Some(TlsMode::Prefer), true) => return Err(AddressError::WeakTlsMode),
            (Some(TlsMode::Require), true) => TlsMode::VerifyCa,
            (Some(mode), _) => mode,
            (None, false) if address.is_loopback() && !names_system => TlsMode::Prefer,
            (None, _) => TlsMode::VerifyFull,
        };
        Ok(address)
    }

    fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    }
}

impl TlsMode {
    /// Takes the words of both libpq and MySQL's client.
    fn parse(word: &str) -> Result<Self, AddressError> {
        match &*word.to_ascii_lowercase().replace('_', "-") {
            "disable" | "disabled" => Ok(Self::Disable),
            "allow" | "prefer" | "preferred" => Ok(Self::Prefer),
            "require" | "required" => Ok(Self::Require),
            "verify-ca" => Ok(Self::VerifyCa),
            "verify-full" | "verify-identity" => Ok(Self::VerifyFull),
            _ => Err(AddressError::UnknownTlsMode),
        }
    }

    pub fn verifies(self) -> bool {
        matches!(self, Self::VerifyCa | Self::VerifyFull)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_unverified_by_default() {
        for (url, mode) in [
            ("postgres://a@db/shop", TlsMode::VerifyFull),
            ("mysql://a@10.0.0.1/shop", TlsMode::VerifyFull),
            ("postgres://a@localhost/shop", TlsMode::Prefer),
            ("mysql://a@127.0.0.1/shop", TlsMode::Prefer),
            ("postgres://a@[::1]/shop", TlsMode::Prefer),
            ("postgres://a@localhost/shop?sslrootcert=ca.pem", TlsMode::VerifyFull),
            ("postgres://a@localhost/shop?sslrootcert=system", TlsMode::VerifyFull),
            ("postgres://a@db/shop?sslmode=require&sslrootcert=ca.pem", TlsMode::VerifyCa),
            ("mysql://a@db/shop?ssl-mode=DISABLED", TlsMode::Disable),
        ] {
            assert_eq!(Address::parse(url).unwrap().tls, mode, "{url}");
        }
    }
}
