//! Reads the certificates and the key that a database's URL asks for.

use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::driver::SetupError;
use crate::protocols::sql::address::Address;

/// The cause of a failed connection to a server that has no TLS.
pub(super) const NO_TLS: &str = "it does not offer TLS; to go without, add `sslmode=disable` to its URL";

/// Adds a hint to the cause of a failed connection, if that is the server's certificate.
pub(super) fn with_hint(cause: String) -> String {
    if cause.contains("UnknownIssuer") {
        format!("{cause}; give its authority's certificate as `sslrootcert` in its URL")
    } else {
        cause
    }
}

/// The authorities in the URL's `sslrootcert`, or else the system's.
pub(super) fn authorities(address: &Address) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let mut found = match &address.root_certificates {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    found.retain(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok());
    if found.is_empty() {
        return Err(SetupError::Tls("no certificate of an authority was found".into()));
    }
    Ok(found)
}

pub(super) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unreadable(path, &error))
}

pub(super) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, SetupError> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &Path, error: &dyn std::error::Error) -> SetupError {
    SetupError::File { path: path.into(), reason: error.to_string() }
}
