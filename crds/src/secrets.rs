//! References to Secrets, and the values that satisfy them.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Fault, Reason};

// Names and keys become paths in the worker's pod, so they are held to Kubernetes' own rules.
const NAME: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const KEY: &str = r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";

/// One key of a Secret in the pipeline's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name, in the pipeline's namespace.
    #[schemars(length(max = 253), regex(pattern = NAME), extend("example" = "sales-db"))]
    pub name: String,
    /// The key within the Secret.
    #[schemars(length(max = 253), regex(pattern = KEY), extend("example" = "password"))]
    pub key: String,
}

/// A Secret in the pipeline's namespace whose keys have fixed names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// The Secret's name, in the pipeline's namespace.
    #[schemars(length(max = 253), regex(pattern = NAME), extend("example" = "sales-db"))]
    pub name: String,
}

/// Secret values by Secret name and key.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets(BTreeMap<String, BTreeMap<String, Vec<u8>>>);

impl Secrets {
    pub fn insert(&mut self, name: impl Into<String>, key: impl Into<String>, value: Vec<u8>) {
        self.0.entry(name.into()).or_default().insert(key.into(), value);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get(&self, reference: &SecretRef) -> Result<&str, Fault> {
        self.key(&reference.name, &reference.key)
    }

    pub fn key(&self, name: &str, key: &str) -> Result<&str, Fault> {
        let fault = |message, fix| Fault::stall(Reason::SecretMissing, message, fix);
        let Some(secret) = self.0.get(name) else {
            return Err(fault(
                format!("there is no Secret {name} with the key {key}"),
                format!(
                    "kubectl create secret generic {name} --from-literal={key}=VALUE in the pipeline's namespace; \
                     outside a cluster, pass that Secret's manifest with -f"
                ),
            ));
        };
        let Some(value) = secret.get(key) else {
            return Err(fault(
                format!("Secret {name} has no key {key}"),
                format!("add the key {key} to Secret {name}"),
            ));
        };
        str::from_utf8(value).map_err(|_| {
            fault(
                format!("the key {key} of Secret {name} is not UTF-8 text"),
                "put plain text under stringData, or its base64 form under data".to_owned(),
            )
        })
    }

    pub fn optional(&self, name: &str, key: &str) -> Option<&str> {
        self.key(name, key).ok()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(name, secret)| (name, secret.keys()))).finish()
    }
}
