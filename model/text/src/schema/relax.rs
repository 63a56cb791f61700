//! Rewrites a valid schema into one that llguidance takes. What it leaves out is checked on the finished value.

use serde_json::{Map, Value, json};

use super::{BRANCHES, target};

/// Of one object. llguidance's parser follows at most 2,000 choices at once, and an optional property takes four.
const MAX_PROPERTIES: usize = 400;
/// llguidance computes with floats, which hold whole numbers up to here. A larger bound is only a type's limit.
const MAX_BOUND: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// How much of a schema a grammar is to express.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    All,
    /// Without patterns, formats and the bounds of numbers and sizes, any of which may be more than llguidance compiles.
    Shape,
    /// Only the type of the whole value.
    Type,
}

/// All its references point into its own `$defs`.
pub(crate) fn relaxed(root: &Value, detail: Detail) -> Value {
    if detail == Detail::Type {
        return root.get("type").map_or(json!({}), |types| json!({"type": types}));
    }
    let mut relaxer = Relaxer { root, detail, closes_objects: !any_part(root, &intersects), targets: Vec::new() };
    let mut schema = match relaxer.schema(root) {
        Value::Bool(allows) => json!({"allOf": [allows]}),
        schema => schema,
    };
    let mut definitions = Map::new();
    while let Some(&target) = relaxer.targets.get(definitions.len()) {
        definitions.insert(definitions.len().to_string(), relaxer.schema(target));
    }
    if !definitions.is_empty() {
        schema["$defs"] = definitions.into();
    }
    schema
}

struct Relaxer<'a> {
    root: &'a Value,
    detail: Detail,
    /// Whether objects are kept to the properties that they list unless they ask for more. JSON Schema allows others by
    /// default, which nobody who describes a reply wants, and which a weak model adds without end.
    closes_objects: bool,
    /// What references name. Each becomes the definition with its index for a name.
    targets: Vec<&'a Value>,
}

impl<'a> Relaxer<'a> {
    fn schema(&mut self, schema: &'a Value) -> Value {
        let Some(keywords) = schema.as_object() else { return (*schema != false).into() };
        // zod writes this for the side of an optional value that is absent.
        if schema["not"] == json!({}) || schema["not"] == true {
            return false.into();
        }
        let mut kept = Map::new();
        for (keyword, value) in keywords {
            kept.extend(self.keyword(keyword, value, schema).map(|(keyword, value)| (keyword.to_owned(), value)));
        }
        let loses = |keyword: &str| keywords.contains_key(keyword) && !kept.contains_key(keyword);
        let is_listed = |name: &Value| name.as_str().is_some_and(|name| schema["properties"].get(name).is_some());
        let lists_all =
            kept.contains_key("properties") && schema["required"].as_array().into_iter().flatten().all(is_listed);
        let asks_for_more = ["patternProperties", "minProperties", "unevaluatedProperties"]
            .iter()
            .any(|keyword| schema.get(keyword).is_some_and(|value| *value != false));
        if loses("properties") || loses("patternProperties") {
            kept.shift_remove("additionalProperties");
        } else if self.closes_objects && lists_all && !asks_for_more {
            kept.entry("additionalProperties").or_insert(false.into());
        }
        kept.into()
    }

    fn keyword(&mut self, keyword: &'a str, value: &'a Value, schema: &'a Value) -> Option<(&'a str, Value)> {
        let is_detailed = self.detail == Detail::All;
        let relaxed = match (keyword, value) {
            ("type" | "const" | "enum", _) => value.clone(),
            ("$ref", _) => self.reference(schema)?,
            ("items", Value::Array(list)) => return Some(("prefixItems", self.list(list))),
            ("additionalItems", _) if schema["items"].is_array() => return Some(("items", self.schema(value))),
            ("items" | "additionalProperties", _) => self.schema(value),
            (_, Value::Array(list)) if keyword == "prefixItems" || BRANCHES.contains(&keyword) => self.list(list),
            ("required", Value::Array(names)) if names.len() <= MAX_PROPERTIES => value.clone(),
            ("properties", Value::Object(named)) if named.len() <= MAX_PROPERTIES => self.named(named),
            _ if !is_detailed => return None,
            ("patternProperties", Value::Object(named)) if named.keys().all(|key| is_regular(key)) => self.named(named),
            ("pattern", Value::String(pattern)) if is_regular(pattern) => value.clone(),
            ("format" | "multipleOf", _) => value.clone(),
            ("minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum", _) => {
                value.as_f64().filter(|bound| bound.abs() < MAX_BOUND).map(|_| value.clone())?
            }
            ("minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties", _) => {
                value.as_f64().filter(|size| *size < f64::from(i32::MAX)).map(|size| (size as u32).into())?
            }
            _ => return None,
        };
        Some((keyword, relaxed))
    }

    fn list(&mut self, schemas: &'a [Value]) -> Value {
        schemas.iter().map(|schema| self.schema(schema)).collect()
    }

    fn named(&mut self, schemas: &'a Map<String, Value>) -> Value {
        schemas.iter().map(|(name, schema)| (name.clone(), self.schema(schema))).collect()
    }

    fn reference(&mut self, schema: &Value) -> Option<Value> {
        let target = target(schema, self.root)?;
        let index = self.targets.iter().position(|&known| std::ptr::eq(known, target)).unwrap_or_else(|| {
            self.targets.push(target);
            self.targets.len() - 1
        });
        Some(format!("#/$defs/{index}").into())
    }
}

/// Whether a pattern does without lookaround, backreferences and word boundaries.
fn is_regular(pattern: &str) -> bool {
    !pattern.contains(r"\b") && !pattern.contains(r"\B") && regex::Regex::new(pattern).is_ok()
}

fn any_part(schema: &Value, holds: &impl Fn(&Value) -> bool) -> bool {
    match schema {
        Value::Object(fields) => holds(schema) || fields.values().any(|field| any_part(field, holds)),
        Value::Array(items) => items.iter().any(|item| any_part(item, holds)),
        _ => false,
    }
}

/// Whether one object is described in several places. Closing any of them would forbid what the others list.
fn intersects(schema: &Value) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| schema.get(key).is_some());
    let others = ["anyOf", "oneOf", "allOf", "$ref", "if", "dependentRequired", "dependentSchemas", "dependencies"];
    (has_any(&others) && has_any(&["properties", "required"]))
        || schema["allOf"].as_array().is_some_and(|all| all.len() > 1)
}
