//! A pipeline's Secrets, each fetched by name from its own namespace.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use sha2::{Digest, Sha256};
use tailrace_crds::{CdcPipeline, Destination, Fault, Reason, Secrets};

use crate::{context::Context, observed::MountedSecrets};

pub async fn read(pipeline: &CdcPipeline, context: &Context) -> kube::Result<Secrets> {
    let mut secrets = Secrets::default();
    for keys in pipeline.secret_keys().chunk_by(|one, other| one.0 == other.0) {
        let name = &keys[0].0;
        let secret = context.api::<Secret>(pipeline).get_opt(name).await?;
        let mut data = secret.and_then(|secret| secret.data).unwrap_or_default();
        for (_, key, _) in keys {
            if let Some(value) = data.remove(key) {
                secrets.insert(name, key, value.0);
            }
        }
    }
    Ok(secrets)
}

/// What the worker mounts, and a fault for each key that it cannot do without.
pub fn mounted(pipeline: &CdcPipeline, secrets: &Secrets, digest_key: &[u8]) -> (MountedSecrets, Vec<Fault>) {
    let (mut keys, mut faults, mut digest) = (Vec::new(), Vec::new(), Sha256::new_with_prefix(digest_key));
    // With the UID, one tenant cannot test a guess at another's password by comparing digests.
    digest.update(pipeline.metadata.uid.as_deref().unwrap_or_default());
    for (name, key, optional) in pipeline.secret_keys() {
        match secrets.key(&name, &key) {
            Ok(value) => {
                digest.update(Sha256::digest(value));
                keys.push((name, key));
            }
            Err(fault) if !optional => {
                let fault = absence(pipeline, secrets, &name).unwrap_or(fault);
                faults.extend((!faults.contains(&fault)).then_some(fault));
            }
            Err(_) => {}
        }
    }
    (MountedSecrets { keys, digest: hex::encode(&digest.finalize()[..16]) }, faults)
}

/// One fault, with one command, for a Secret that has none of its keys.
fn absence(pipeline: &CdcPipeline, secrets: &Secrets, name: &str) -> Option<Fault> {
    let mut keys = pipeline.secret_keys();
    keys.retain(|(secret, _, optional)| secret == name && !optional);
    let keys: Vec<&str> = keys.iter().map(|(_, key, _)| key.as_str()).collect();
    let literals: String = keys.iter().map(|key| format!(" --from-literal={key}=VALUE")).collect();
    (!secrets.has(name)).then(|| {
        Fault::stall(
            Reason::SecretMissing,
            format!("there is no Secret {name} with {}", keys.join(" and ")),
            format!(
                "kubectl create secret generic {name} -n {}{literals}",
                pipeline.namespace().unwrap_or_default()
            ),
        )
    })
}

/// The source's keys alone.
pub fn login(pipeline: &CdcPipeline, secrets: &Secrets) -> Secrets {
    let mut source_only = pipeline.clone();
    source_only.spec.destination = Destination::default();
    let mut login = Secrets::default();
    for (name, key, _) in source_only.secret_keys() {
        if let Some(value) = secrets.optional(&name, &key) {
            login.insert(name, key, value.into());
        }
    }
    login
}
