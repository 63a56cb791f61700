//! Python's string methods, where minijinja's own are missing or count bytes in place of characters.

use minijinja::value::from_args;
use minijinja::{Error, ErrorKind, State, Value};

pub(super) fn call(state: &State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let others = || minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args);
    let Some(text) = value.as_str() else { return others() };
    let needle = || from_args::<(&str,)>(args).map(|(needle,)| needle);
    let position = |at: Option<usize>| Value::from(at.map_or(-1, |at| text[..at].chars().count() as i64));
    Ok(match method {
        "strip" if args.is_empty() => text.trim_matches(is_space).into(),
        "lstrip" if args.is_empty() => text.trim_start_matches(is_space).into(),
        "rstrip" if args.is_empty() => text.trim_end_matches(is_space).into(),
        "removeprefix" => text.strip_prefix(needle()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(needle()?).unwrap_or(text).into(),
        "count" => text.matches(needle()?).count().into(),
        "find" => position(text.find(needle()?)),
        "rfind" => position(text.rfind(needle()?)),
        "index" => {
            let missing = || Error::new(ErrorKind::InvalidOperation, "substring not found");
            position(Some(text.find(needle()?).ok_or_else(missing)?))
        }
        "partition" => match text.split_once(needle()?) {
            Some((before, after)) => Value::from_iter([before, needle()?, after]),
            None => Value::from_iter([text, "", ""]),
        },
        "rpartition" => match text.rsplit_once(needle()?) {
            Some((before, after)) => Value::from_iter([before, needle()?, after]),
            None => Value::from_iter(["", "", text]),
        },
        "rsplit" => {
            let (separator, cuts): (&str, Option<i64>) = from_args(args)?;
            let parts = cuts.and_then(|cuts| usize::try_from(cuts).ok()).map_or(usize::MAX, |cuts| cuts + 1);
            let reversed: Vec<&str> = text.rsplitn(parts, separator).collect();
            reversed.into_iter().rev().collect()
        }
        _ => return others(),
    })
}

/// Jinja's `trim` filter, which is `str(value).strip(characters)`.
pub(super) fn trim(value: &Value, characters: Option<&str>) -> Result<String, Error> {
    let strips = |character| characters.map_or(is_space(character), |set| set.contains(character));
    Ok(super::python::text(value)?.trim_matches(strips).to_owned())
}

/// Python also counts ASCII's four separators as whitespace.
fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&character)
}
