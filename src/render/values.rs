//! A replay's values, as a debugger shows them.

use serde_json::Value;

/// Such as `{count: 3, colour: [1.0, 0.5, 0.0]}`.
pub fn shown(value: &Value) -> String {
    match value {
        Value::Null => "not recorded".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(shown)).join(", ")),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(name, it)| format!("{name}: {}", shown(it)));
            format!("{{{}}}", Vec::from_iter(members).join(", "))
        }
        _ => value.to_string(),
    }
}
