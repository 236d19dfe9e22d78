//! S3 credentials that the catalog hands out for one table, renewed before they expire.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;
use tailrace_crds::{Fault, Reason, S3};
use tailrace_lake::Storage;
use tokio::sync::Mutex;

use super::client::Client;

/// AWS issues no session that is shorter.
const ASSUMED_LIFE: Duration = Duration::from_secs(15 * 60);

type Settings = HashMap<String, String>;

/// The part of a reply that is about storage.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Offer {
    config: Option<Settings>,
    storage_credentials: Option<Vec<Scoped>>,
}

#[derive(Deserialize)]
struct Scoped {
    prefix: String,
    config: Settings,
}

impl Offer {
    /// The longest prefix of `location` outranks the rest.
    fn settings(&self, location: &str) -> Settings {
        let folder = format!("{location}/");
        let fitting =
            self.storage_credentials.iter().flatten().filter(|scoped| folder.starts_with(&scoped.prefix));
        let best = fitting.max_by_key(|scoped| scoped.prefix.len()).map(|scoped| &scoped.config);
        self.config.iter().chain(best).flat_map(Settings::clone).collect()
    }
}

struct Lease {
    credential: Arc<AwsCredential>,
    renew_at: Instant,
    expires_at: Instant,
}

impl Lease {
    fn new(location: &str, settings: &Settings) -> Result<Self, Fault> {
        let value = |key: &str| settings.get(key).filter(|value| !value.contains(char::is_control)).cloned();
        let (key_id, secret_key) = value("s3.access-key-id").zip(value("s3.secret-access-key")).ok_or_else(|| {
            Fault::stall(
                Reason::DestinationUnwritable,
                format!("the catalog gave no S3 credentials for {location}"),
                "let the catalog vend credentials, or turn vendedCredentials off and set s3.credentialsSecretRef",
            )
        })?;
        let expiry = value("s3.session-token-expires-at-ms").and_then(|millis| millis.parse::<i64>().ok());
        let left = expiry.map(|expiry| expiry.saturating_sub(chrono::Utc::now().timestamp_millis()));
        let life = left
            .map_or(ASSUMED_LIFE, |left| Duration::from_millis(left.clamp(1000, 86_400_000).unsigned_abs()));
        let credential = Arc::new(AwsCredential { key_id, secret_key, token: value("s3.session-token") });
        Ok(Self { credential, renew_at: Instant::now() + life / 2, expires_at: Instant::now() + life })
    }
}

struct Renewing {
    client: Arc<Client>,
    table_url: String,
    location: String,
    lease: Mutex<Lease>,
}

pub fn storage(
    own: &Storage,
    client: &Arc<Client>,
    table_url: String,
    location: &str,
    offer: &Offer,
) -> Result<Storage, Fault> {
    let settings = offer.settings(location);
    let lease = Mutex::new(Lease::new(location, &settings)?);
    let offered = S3 {
        endpoint: settings.get("s3.endpoint").cloned(),
        region: settings.get("s3.region").or(settings.get("client.region")).cloned(),
        path_style: settings.get("s3.path-style-access").map(|wanted| wanted.eq_ignore_ascii_case("true")),
        ..S3::default()
    };
    Ok(own.vended(
        offered,
        Arc::new(Renewing { client: client.clone(), table_url, location: location.into(), lease }),
    ))
}

impl Renewing {
    async fn renew(&self) -> Result<Lease, Fault> {
        let mut reply = self.client.get(&format!("{}/credentials", self.table_url)).await?;
        // Older catalogs vend only along with the table.
        if !reply.status.is_success() {
            reply = self.client.get(&self.table_url).await?;
        }
        Lease::new(&self.location, &reply.parse::<Offer>()?.settings(&self.location))
    }
}

impl fmt::Debug for Renewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "vended credentials for {}", self.location)
    }
}

#[async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut lease = self.lease.lock().await;
        if lease.renew_at <= Instant::now() {
            match self.renew().await {
                Ok(renewed) => *lease = renewed,
                Err(fault) if Instant::now() < lease.expires_at => {
                    tracing::warn!("cannot renew the credentials for {} yet: {fault}", self.location);
                    lease.renew_at = Instant::now() + lease.expires_at.duration_since(Instant::now()) / 4;
                }
                Err(fault) => return Err(object_store::Error::Generic { store: "S3", source: fault.into() }),
            }
        }
        Ok(lease.credential.clone())
    }
}
