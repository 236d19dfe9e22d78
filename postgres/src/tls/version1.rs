//! Version 1 certificates, which rustls cannot read. libpq accepts them, and the commands in PostgreSQL's manual make
//! them on OpenSSL before 3.2.

use rustls::CertificateError;
use rustls::pki_types::{ServerName, SignatureVerificationAlgorithm, UnixTime};
use x509_cert::Certificate;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Encode, EncodeValue};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, NameConstraints};
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::PROVIDER;

const MOST_INTERMEDIATES: u8 = 6;

/// That a chain leads from it, through those that the server sent, to one of the authorities.
pub(super) fn verify_chain(
    certificate: &Certificate,
    intermediates: &[Certificate],
    authorities: &[Certificate],
    now: UnixTime,
) -> Result<(), CertificateError> {
    let mut current = certificate;
    for below in 0..=MOST_INTERMEDIATES {
        check_dates(current, now)?;
        let issued_it = |issuer: &&Certificate| has_issued(issuer, current) && has_no_limit_on(issuer, below);
        if let Some(authority) = authorities.iter().find(issued_it) {
            return check_dates(authority, now);
        }
        let mut issuers = intermediates.iter().filter(|issuer| is_authority(issuer));
        current = issuers.find(issued_it).ok_or(CertificateError::UnknownIssuer)?;
    }
    Err(CertificateError::UnknownIssuer)
}

/// It has no `subjectAltName`, so as in libpq its common name counts.
pub(super) fn verify_name(certificate: &Certificate, host: &ServerName<'_>) -> Result<(), CertificateError> {
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|names| names.0.iter());
    let name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    let name = name.and_then(|name| std::str::from_utf8(name.value.value()).ok());
    name.filter(|name| names_host(name, &host.to_str())).map(drop).ok_or(CertificateError::NotValidForName)
}

fn names_host(name: &str, host: &str) -> bool {
    match name.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => name.eq_ignore_ascii_case(host),
    }
}

/// Whether the certificate's key made the signature, by one of these algorithms.
pub(super) fn has_signed<'a>(
    signer: &Certificate,
    message: &[u8],
    signature: &[u8],
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    algorithms.any(|algorithm| {
        is_same(&key.algorithm, &algorithm.public_key_alg_id())
            && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
    })
}

fn has_issued(issuer: &Certificate, certificate: &Certificate) -> bool {
    let algorithms = PROVIDER.signature_verification_algorithms.all.iter();
    let named =
        algorithms.filter(|known| is_same(&certificate.signature_algorithm, &known.signature_alg_id()));
    let signed = certificate.tbs_certificate.to_der();
    issuer.tbs_certificate.subject == certificate.tbs_certificate.issuer
        && signed.is_ok_and(|signed| has_signed(issuer, &signed, certificate.signature.raw_bytes(), named))
}

fn is_same(algorithm: &AlgorithmIdentifierOwned, known: &[u8]) -> bool {
    let mut bytes = Vec::new();
    algorithm.encode_value(&mut bytes).is_ok() && bytes == known
}

fn is_authority(certificate: &Certificate) -> bool {
    matches!(certificate.tbs_certificate.get::<BasicConstraints>(), Ok(Some((_, constraints))) if constraints.ca)
}

/// Whether it may sign with this many intermediates below it. A limit that is not checked here counts as broken.
fn has_no_limit_on(issuer: &Certificate, below: u8) -> bool {
    let issuer = &issuer.tbs_certificate;
    let allows_depth = |(_, limits): (bool, BasicConstraints)| {
        limits.ca && limits.path_len_constraint.is_none_or(|most| below <= most)
    };
    let checked = [BasicConstraints::OID, KeyUsage::OID];
    issuer.get::<BasicConstraints>().is_ok_and(|found| found.is_none_or(allows_depth))
        && issuer.get::<KeyUsage>().is_ok_and(|found| found.is_none_or(|(_, usage)| usage.key_cert_sign()))
        && issuer.extensions.iter().flatten().all(|extension| {
            checked.contains(&extension.extn_id)
                || !(extension.critical || extension.extn_id == NameConstraints::OID)
        })
}

pub(super) fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = &certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::names_host;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        assert!(names_host("DB.example.com", "db.example.com"));
        assert!(names_host("*.example.com", "db.example.com"));
        assert!(!names_host("*.example.com", "a.db.example.com"));
        assert!(!names_host("*.example.com", "example.com"));
    }
}
