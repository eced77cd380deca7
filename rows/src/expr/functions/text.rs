//! Functions of text. Positions count UTF-16 units from 0, as in Java.

use super::{ANY, Arguments, Function, check_length, optional, plain, prepared, printf};
use crate::expr::{JavaRegex, Outcome, Owned, Value};

pub const FUNCTIONS: &[Function] = &[
    plain("concat", 1..=ANY, ANY, |all| Ok(all.iter().map(Value::text).collect::<Outcome<String>>()?.into())),
    plain("format", 1..=ANY, 1, |all| Ok(printf(&all[0].text()?, &all[1..])?.into())),
    plain("lower", 1..=1, 1, |all| Ok(all[0].text()?.to_lowercase().into())),
    plain("upper", 1..=1, 1, |all| Ok(all[0].text()?.to_uppercase().into())),
    plain("reverse", 1..=1, 1, |all| Ok(all[0].text()?.chars().rev().collect::<String>().into())),
    plain("strlen", 1..=1, 1, |all| Ok((all[0].text()?.encode_utf16().count() as i64).into())),
    plain("substring", 2..=3, 2, |all| {
        let (units, start) = (units(&all[0])?, length(&all[1])?);
        let wanted = optional(all, 2).map(Value::count).transpose()?.and_then(|count| usize::try_from(count).ok());
        Ok(units.get(start..).filter(|rest| !rest.is_empty()).map(|rest| first(rest, wanted.unwrap_or(ANY))).into())
    }),
    plain("left", 2..=2, 2, |all| Ok(first(&units(&all[0])?, length(&all[1])?).into())),
    plain("right", 2..=2, 2, |all| {
        let units = units(&all[0])?;
        Ok(String::from_utf16_lossy(&units[units.len().saturating_sub(length(&all[1])?)..]).into())
    }),
    plain("strpos", 2..=3, 2, |all| {
        let (units, from) = (units(&all[0])?, optional(all, 2).map_or(Ok(0), Value::count)?.max(0) as usize);
        let from = from.min(units.len());
        let rest = String::from_utf16_lossy(&units[from..]);
        Ok(rest.find(&*all[1].text()?).map_or(-1, |at| (from + rest[..at].encode_utf16().count()) as i64).into())
    }),
    plain("replace", 3..=3, 1, |all| {
        let (text, Some((old, new))) = (all[0].text()?, optional(all, 1).zip(optional(all, 2))) else {
            return Ok(Value::Null);
        };
        let (old, new) = (old.text()?, new.text()?);
        check_length(text.matches(&*old).count().saturating_mul(new.len()))?;
        Ok(if old.is_empty() { text.into_owned() } else { text.replace(&*old, &new) }.into())
    }),
    plain("trim", 1..=2, 2, |all| trim(all, true, true)),
    plain("ltrim", 1..=2, 2, |all| trim(all, true, false)),
    plain("rtrim", 1..=2, 2, |all| trim(all, false, true)),
    plain("lpad", 3..=3, 3, |all| pad(all, true)),
    plain("rpad", 3..=3, 3, |all| pad(all, false)),
    plain("repeat", 2..=2, 2, |all| {
        let (text, times) = (all[0].text()?, all[1].count()?.max(0) as usize);
        check_length(text.len().saturating_mul(times))?;
        Ok((times > 0).then(|| text.repeat(times)).into())
    }),
    plain("parse_long", 1..=2, 2, |all| {
        let (text, radix) = (all[0].text()?, all.get(1).map_or(Ok(10), Value::count)?);
        let radix = u32::try_from(radix)
            .ok()
            .filter(|radix| (2..=36).contains(radix))
            .ok_or("the radix must be from 2 to 36")?;
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).filter(|_| radix == 16).unwrap_or(&text);
        Ok(i64::from_str_radix(digits, radix).ok().into())
    }),
    plain("contains_string", 2..=2, 2, |all| Ok(all[0].text()?.contains(&*all[1].text()?).into())),
    plain("icontains_string", 2..=2, 2, |all| {
        Ok(all[0].text()?.to_lowercase().contains(&all[1].text()?.to_lowercase()).into())
    }),
    prepared("like", 2..=3, |settings| {
        let escape = optional(settings, 1).map(Value::text).transpose()?.and_then(|escape| escape.chars().next());
        let pattern = JavaRegex::like(&settings[0].text()?, escape)?;
        Ok(Box::new(move |text| Ok(pattern.is_match(&text.text()?)?.into())))
    }),
    prepared("regexp_like", 2..=2, |settings| {
        let pattern = JavaRegex::new(&settings[0].text()?)?;
        Ok(Box::new(move |text| Ok(pattern.is_match(&text.text()?)?.into())))
    }),
    prepared("regexp_extract", 2..=3, |settings| {
        let (pattern, group) = (JavaRegex::new(&settings[0].text()?)?, optional(settings, 1).map_or(Ok(0), length)?);
        if group > pattern.groups() {
            return Err(format!("the pattern has no group {group}"));
        }
        Ok(Box::new(move |text| Ok(pattern.group(&text.text()?, group)?.into())))
    }),
    prepared("regexp_replace", 3..=3, |settings| {
        let (pattern, replacement) = (JavaRegex::new(&settings[0].text()?)?, settings[1].text()?.into_owned());
        Ok(Box::new(move |text| Ok(pattern.replace_all(&text.text()?, &replacement)?.into())))
    }),
];

fn units(value: &Value<'_>) -> Outcome<Vec<u16>> {
    Ok(value.text()?.encode_utf16().collect())
}

fn first(units: &[u16], count: usize) -> String {
    String::from_utf16_lossy(&units[..count.min(units.len())])
}

fn length(value: &Value<'_>) -> Outcome<usize> {
    usize::try_from(value.count()?).map_err(|_| format!("{} is negative", value.quoted()))
}

fn trim(all: Arguments<'_, '_>, start: bool, end: bool) -> Outcome<Owned> {
    let (text, trimmed) = (all[0].text()?, all.get(1).map_or(Ok(" ".into()), Value::text)?);
    let trimmed: std::collections::HashSet<char> = trimmed.chars().collect();
    Ok(text
        .trim_start_matches(|c| start && trimmed.contains(&c))
        .trim_end_matches(|c| end && trimmed.contains(&c))
        .to_owned()
        .into())
}

fn pad(all: Arguments<'_, '_>, before: bool) -> Outcome<Owned> {
    let (text, wanted, padding) = (units(&all[0])?, length(&all[1])?, units(&all[2])?);
    check_length(wanted)?;
    let padding: Vec<u16> = padding.into_iter().cycle().take(wanted.saturating_sub(text.len())).collect();
    Ok(first(&if before { [padding, text] } else { [text, padding] }.concat(), wanted).into())
}
