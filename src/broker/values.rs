//! Header values, between AMQP and the API. Values survive; integer widths do not.

use std::collections::BTreeMap;

use lapin::types::{AMQPValue, DecimalValue, FieldTable, ShortString};

use super::{filter::MAX_DEPTH, headers::Headers, names::MAX_NAME_BYTES};
use crate::proto::{HeaderList, HeaderTable, HeaderValue, header_value::Kind};

pub type ApiTable = BTreeMap<String, HeaderValue>;

pub fn integer(value: &AMQPValue) -> Option<i64> {
    Some(match *value {
        AMQPValue::ShortShortInt(number) => number.into(),
        AMQPValue::ShortShortUInt(number) => number.into(),
        AMQPValue::ShortInt(number) => number.into(),
        AMQPValue::ShortUInt(number) => number.into(),
        AMQPValue::LongInt(number) => number.into(),
        AMQPValue::LongUInt(number) => number.into(),
        AMQPValue::LongLongInt(number) => number,
        _ => return None,
    })
}

pub fn table_to_api(headers: &Headers) -> ApiTable {
    headers.iter().map(|(name, value)| (name.to_string(), to_api(value))).collect()
}

fn to_api(value: &AMQPValue) -> HeaderValue {
    let kind = match value {
        AMQPValue::Boolean(flag) => Kind::BoolValue(*flag),
        AMQPValue::Float(number) => Kind::DoubleValue((*number).into()),
        AMQPValue::Double(number) => Kind::DoubleValue(*number),
        AMQPValue::DecimalValue(decimal) => Kind::DecimalValue(write_decimal(*decimal)),
        AMQPValue::Timestamp(seconds) => Kind::TimestampValue(*seconds),
        AMQPValue::ShortString(text) => Kind::StringValue(text.to_string()),
        AMQPValue::LongString(text) => String::from_utf8(text.as_bytes().to_vec())
            .map_or_else(|error| Kind::BytesValue(error.into_bytes().into()), Kind::StringValue),
        AMQPValue::ByteArray(bytes) => Kind::BytesValue(bytes.as_slice().to_vec().into()),
        AMQPValue::FieldArray(items) => {
            Kind::ListValue(HeaderList { values: items.as_slice().iter().map(to_api).collect() })
        }
        AMQPValue::FieldTable(table) => {
            Kind::TableValue(HeaderTable { fields: table_to_api(table.inner()) })
        }
        other => return HeaderValue { kind: integer(other).map(Kind::IntValue) },
    };
    HeaderValue { kind: Some(kind) }
}

/// The error finishes a sentence that starts with the field's name.
pub fn short_string(text: String) -> Result<ShortString, String> {
    let length = text.len();
    if text.contains('\0') {
        return Err(" must not contain NUL".to_owned());
    }
    ShortString::try_new(text)
        .map_err(|_| format!(" is {length} bytes, over the limit of {MAX_NAME_BYTES}"))
}

/// The error starts with the path to the faulty value, to follow the table's own name.
pub fn table_from_api(table: ApiTable) -> Result<FieldTable, String> {
    nested_table(table, 0)
}

fn nested_table(table: ApiTable, depth: usize) -> Result<FieldTable, String> {
    let fields = table.into_iter().map(|(name, value)| {
        let name = short_string(name).map_err(|why| format!(" has a name that{why}"))?;
        let value = from_api(value, depth).map_err(|why| match depth {
            0 => format!("[{:?}]{why}", name.as_str()),
            _ => why,
        })?;
        Ok((name, value))
    });
    fields.collect::<Result<Headers, _>>().map(FieldTable::from)
}

fn from_api(value: HeaderValue, depth: usize) -> Result<AMQPValue, String> {
    let Some(kind) = value.kind else { return Ok(AMQPValue::Void) };
    Ok(match kind {
        Kind::ListValue(_) | Kind::TableValue(_) if depth == MAX_DEPTH => {
            return Err(format!(" nests lists and tables over the limit of {MAX_DEPTH} deep"));
        }
        Kind::DoubleValue(number) if !number.is_finite() => {
            return Err(" must be a finite number, since the broker carries no other".to_owned());
        }
        Kind::StringValue(text) => AMQPValue::LongString(text.into()),
        Kind::BytesValue(bytes) => AMQPValue::ByteArray(Vec::from(bytes).into()),
        Kind::IntValue(number) => AMQPValue::LongLongInt(number),
        Kind::DoubleValue(number) => AMQPValue::Double(number),
        Kind::BoolValue(flag) => AMQPValue::Boolean(flag),
        Kind::TimestampValue(seconds) => AMQPValue::Timestamp(seconds),
        Kind::DecimalValue(text) => AMQPValue::DecimalValue(read_decimal(&text).ok_or(
            " must be a decimal_value such as \"12.50\", whose digits fit a signed 32-bit integer",
        )?),
        Kind::ListValue(list) => {
            let items = list.values.into_iter().map(|item| from_api(item, depth + 1));
            AMQPValue::FieldArray(items.collect::<Result<Vec<_>, _>>()?.into())
        }
        Kind::TableValue(table) => AMQPValue::FieldTable(nested_table(table.fields, depth + 1)?),
    })
}

/// The digits are signed, as RabbitMQ's own clients read them.
fn write_decimal(DecimalValue { scale, value }: DecimalValue) -> String {
    let (value, scale) = (value.cast_signed(), usize::from(scale));
    let digits = format!("{:0width$}", value.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!(
        "{}{whole}{}{fraction}",
        if value < 0 { "-" } else { "" },
        if scale > 0 { "." } else { "" }
    )
}

fn read_decimal(text: &str) -> Option<DecimalValue> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let value = format!("{whole}{fraction}")
        .parse::<i32>()
        .ok()
        .filter(|_| !fraction.starts_with(['-', '+']))?;
    Some(DecimalValue { scale: fraction.len().try_into().ok()?, value: value.cast_unsigned() })
}
