//! The tools of one runtime, by name.

use std::collections::HashMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Tool;
use crate::base::error::{Error, Result};

/// Model APIs take names of at most so many letters, digits, `_` and `-`.
const LONGEST_API_NAME: usize = 64;

#[derive(Default)]
pub(crate) struct Registry {
    /// Each with the name that it has in a model API.
    tools: Vec<(String, Tool)>,
    by_name: HashMap<String, usize>,
}

impl Registry {
    pub(crate) fn new(tools: Vec<Tool>) -> Result<Self> {
        let mut registry = Self::default();
        for (number, tool) in tools.iter().enumerate() {
            if !tool.spec.is_builtin {
                tool.spec.validate().map_err(|fault| {
                    Error::Setup(format!("cannot register {:?}: {fault}", tool.spec.name))
                })?;
            }
            if registry.by_name.insert(tool.spec.name.clone(), number).is_some() {
                return Err(Error::Setup(format!(
                    "two tools are named '{}'; rename one of them",
                    tool.spec.name
                )));
            }
        }
        for (number, tool) in tools.into_iter().enumerate() {
            let name = &tool.spec.name;
            let mut alias = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            if alias.len() > LONGEST_API_NAME
                || registry.by_name.get(&alias).is_some_and(|other| *other != number)
            {
                alias.truncate(LONGEST_API_NAME - 9);
                alias = format!("{alias}_{}", hex::encode(&Sha256::digest(name)[..4]));
            }
            registry.by_name.insert(alias.clone(), number);
            registry.tools.push((alias, tool));
        }
        Ok(registry)
    }

    /// These tools, and one more.
    pub(crate) fn with(&self, tool: Tool) -> Result<Self> {
        Self::new(self.tools.iter().map(|(_, tool)| tool.clone()).chain([tool]).collect())
    }

    /// The error names the nearest real tools.
    pub(crate) fn find(&self, name: &str) -> Result<&Tool, String> {
        if let Some(number) = self.by_name.get(name) {
            return Ok(&self.tools[*number].1);
        }
        let names = || self.tools.iter().map(|(alias, _)| alias.as_str());
        let nearest = crate::base::nearest::ranked(name, names());
        let advice = match nearest.as_slice() {
            [] if self.tools.is_empty() => "No tools are available".into(),
            [] => format!("The tools include: {}", names().take(20).collect::<Vec<_>>().join(", ")),
            _ => format!("The nearest are: {}", nearest[..nearest.len().min(3)].join(", ")),
        };
        Err(format!("there is no tool named {name:?}. {advice}"))
    }

    /// Each tool's API name, description and schema.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&str, &str, Value)> {
        self.tools.iter().map(|(alias, tool)| {
            let mut schema = tool
                .spec
                .written_schema()
                .filter(|schema| schema.is_object())
                .cloned()
                .unwrap_or_else(|| json!({}));
            if let Value::Object(keywords) = &mut schema {
                // The APIs insist on both.
                keywords.entry("type").or_insert("object".into());
                keywords.entry("properties").or_insert(json!({}));
            }
            (alias.as_str(), tool.spec.description.as_str(), schema)
        })
    }
}
