//! What several commands ask a server about its models.

use anyhow::Result;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Client, Refusal};

/// A model as `/api/tags` lists it.
#[derive(Deserialize)]
pub struct Tag {
    pub name: String,
    pub digest: String,
    pub size: u64,
    pub modified_at: String,
    /// Why it cannot run.
    pub unusable: Option<String>,
}

impl Client {
    /// Their names lose `:latest`, as in the store.
    pub async fn models(&self) -> Result<Vec<Tag>> {
        #[derive(Deserialize)]
        struct Tags {
            models: Vec<Tag>,
        }
        let shorten = |tag: Tag| Tag { name: tag.name.trim_end_matches(":latest").into(), ..tag };
        Ok(self.get::<Tags>("/api/tags").await?.models.into_iter().map(shorten).collect())
    }

    /// The answer of `/api/show`, if the server has the model.
    pub async fn show(&self, name: &str) -> Result<Option<Value>> {
        unless_unknown(self.post("/api/show", &json!({"model": name})).await)
    }

    /// Waits until the model can answer.
    pub async fn load(&self, name: &str) -> Result<()> {
        self.post::<Value>("/api/generate", &json!({"model": name})).await.map(drop)
    }

    /// Returns whether the server knows the model.
    pub async fn unload(&self, name: &str) -> Result<bool> {
        Ok(unless_unknown(self.post("/api/generate", &json!({"model": name, "keep_alive": 0})).await)?.is_some())
    }
}

fn unless_unknown(answer: Result<Value>) -> Result<Option<Value>> {
    let is_unknown = |refusal: &Refusal| refusal.status == StatusCode::NOT_FOUND;
    match answer {
        Err(error) if error.downcast_ref().is_some_and(is_unknown) => Ok(None),
        answer => answer.map(Some),
    }
}
