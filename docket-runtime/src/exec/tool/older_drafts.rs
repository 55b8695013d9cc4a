//! Compiles a JSON Schema whose author wrote in an older draft, or in several, without saying so.
//!
//! Reading it as one old draft would ignore the newer keywords beside the old ones. So the old
//! keywords are rewritten into draft 2019-09, the last to write a tuple as `items`.

use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Map, Value, json};

/// Keywords that hold a schema, or a list of schemas.
const HOLDS_SCHEMAS: &[&str] = &[
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "extends",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// Keywords that hold schemas by name.
const HOLDS_NAMED_SCHEMAS: &[&str] =
    &["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];

/// The error is about the schema as it was written.
pub(super) fn compile(schema: &Value) -> Result<Validator, ValidationError<'static>> {
    jsonschema::validator_for(schema).or_else(|error| {
        let mut rewritten = schema.clone();
        let is_known_dialect =
            schema["$schema"].as_str().is_none_or(|uri| uri.contains("//json-schema.org/"));
        if !is_known_dialect || rewrite(&mut rewritten).is_none() {
            return Err(error);
        }
        jsonschema::options().with_draft(Draft::Draft201909).build(&rewritten).map_err(|_| error)
    })
}

/// `None` if the schema has a check that would be lost.
fn rewrite(schema: &mut Value) -> Option<()> {
    let keywords = match schema {
        Value::Array(schemas) => return schemas.iter_mut().try_for_each(rewrite),
        Value::Object(keywords) => keywords,
        _ => return Some(()),
    };
    if keywords.contains_key("$dynamicRef") || keywords.contains_key("disallow") {
        return None;
    }
    gather_required(keywords);
    for (name, value) in keywords.iter_mut() {
        if HOLDS_SCHEMAS.contains(&name.as_str()) {
            rewrite(value)?;
        } else if HOLDS_NAMED_SCHEMAS.contains(&name.as_str()) {
            value.as_object_mut()?.values_mut().try_for_each(rewrite)?;
        }
    }
    keywords.remove("$schema");
    rewrite_bounds(keywords);
    rewrite_anchor(keywords);
    if keywords.get("type").is_some_and(|kind| kind == "any") {
        keywords.remove("type");
    }
    if let Some(divisor) = keywords.remove("divisibleBy") {
        also_require(keywords, json!({"multipleOf": divisor}))?;
    }
    if let Some(parents) = keywords.remove("extends") {
        also_require(keywords, if parents.is_array() { json!({"allOf": parents}) } else { parents })?;
    }
    if let Some(tuple) = keywords.get("prefixItems").cloned() {
        match keywords.insert("items".into(), tuple) {
            Some(old_tuple @ Value::Array(_)) => also_require(keywords, json!({"items": old_tuple}))?,
            Some(rest) => _ = keywords.insert("additionalItems".into(), rest),
            None => {}
        }
    }
    // The empty tuple says only what the further items must be.
    if keywords.get("items") == Some(&json!([])) {
        let rest = keywords.remove("additionalItems").unwrap_or(true.into());
        keywords.insert("items".into(), rest);
    }
    Some(())
}

fn also_require(keywords: &mut Map<String, Value>, schema: Value) -> Option<()> {
    keywords.entry("allOf").or_insert(json!([])).as_array_mut().map(|all| all.push(schema))
}

/// In draft 3, each property says of itself whether it is `required`.
fn gather_required(keywords: &mut Map<String, Value>) {
    if keywords.get("required").is_some_and(Value::is_boolean) {
        keywords.remove("required");
    }
    let properties = keywords.get("properties").and_then(Value::as_object).into_iter().flatten();
    let names: Vec<_> = properties
        .filter(|(_, property)| property["required"] == true)
        .map(|(name, _)| json!(name))
        .collect();
    for name in names {
        let required = keywords.entry("required").or_insert(json!([]));
        if let Some(required) = required.as_array_mut().filter(|required| !required.contains(&name)) {
            required.push(name);
        }
    }
}

/// Up to draft 4, `exclusiveMinimum` is a flag on `minimum`.
fn rewrite_bounds(keywords: &mut Map<String, Value>) {
    for (exclusive, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if keywords.get(exclusive).is_some_and(Value::is_boolean)
            && keywords.remove(exclusive) == Some(true.into())
            && let Some(bound) = keywords.remove(inclusive)
        {
            keywords.insert(exclusive.into(), bound);
        }
    }
}

/// Up to draft 7, an id such as `#address` names a part of the schema. One such as `#/properties/a` only
/// repeats where the part is.
fn rewrite_anchor(keywords: &mut Map<String, Value>) {
    for id in ["id", "$id"] {
        if let Some(fragment) =
            keywords.get(id).and_then(|id| id.as_str()?.strip_prefix('#')).map(str::to_owned)
        {
            keywords.remove(id);
            if fragment.starts_with(|first: char| first.is_ascii_alphabetic()) {
                keywords.insert("$anchor".into(), fragment.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_keywords_are_checked_and_so_are_the_new_ones_beside_them() {
        let (number, text) = (json!({"type": "number"}), json!({"type": "string"}));
        let above_zero = json!({"minimum": 0, "exclusiveMinimum": true});
        let cases = [
            (json!({"items": [number, text]}), json!([1, "a", null]), json!([[1, 2], ["a"]])),
            (json!({"items": [number], "additionalItems": false}), json!([1]), json!([[1, 2]])),
            (json!({"items": [], "additionalItems": text}), json!(["a"]), json!([[1]])),
            (json!({"items": [above_zero, {"const": 2}]}), json!([1, 2]), json!([[0, 2], [1, 3]])),
            (json!({"items": [above_zero, {"$ref": "#/items/0"}]}), json!([1, 1]), json!([[1, 0]])),
            (json!({"prefixItems": [above_zero], "items": text}), json!([1, "a"]), json!([[0], [1, 2]])),
            (
                json!({"maximum": 5, "exclusiveMaximum": false, "exclusiveMinimum": 1}),
                json!(5),
                json!([6, 1]),
            ),
            (
                json!({"$schema": "http://json-schema.org/draft-07/schema#", "allOf": [above_zero]}),
                json!(1),
                json!([0]),
            ),
            (
                json!({"$schema": "http://json-schema.org/schema#", "items": [text]}),
                json!(["a"]),
                json!([[1]]),
            ),
            (
                json!({"properties": {"a": {"type": "any", "required": true}, "b": {"required": false, "divisibleBy": 2}}}),
                json!({"a": null}),
                json!([{}, {"a": 1, "b": 3}]),
            ),
            (
                json!({"properties": {"required": above_zero}, "dependencies": {"required": ["b"]}}),
                json!({"required": 1, "b": 1}),
                json!([{"required": 1}, {"required": 0, "b": 1}]),
            ),
            (
                json!({"definitions": {"n": {"$id": "#n", "type": "number"}}, "items": {"$id": "#/items", "$ref": "#n"}}),
                json!([1]),
                json!([["a"]]),
            ),
        ];
        for (schema, fits, misfits) in cases {
            let validator = compile(&schema).unwrap_or_else(|error| panic!("{schema}: {error}"));
            assert!(validator.is_valid(&fits), "{schema}");
            for misfit in misfits.as_array().unwrap() {
                assert!(!validator.is_valid(misfit), "{schema} takes {misfit}");
            }
        }
    }

    #[test]
    fn a_schema_that_no_draft_allows_is_refused() {
        for schema in
            [json!({"type": "text"}), json!({"items": [5]}), json!({"items": [{}], "disallow": "null"})]
        {
            assert!(compile(&schema).is_err(), "{schema}");
        }
    }
}
