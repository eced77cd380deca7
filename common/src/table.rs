//! A data source's columns. Each is bound once to a field id and a name, and never changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

pub const TIME: &str = "__time";
pub const TOPIC: &str = "__topic";
pub const PARTITION: &str = "__partition";
pub const OFFSET: &str = "__offset";
pub const OWN_COLUMNS: [&str; 4] = [TIME, TOPIC, PARTITION, OFFSET];

/// Lower ids are kept for millrace's own columns.
const FIRST_USER_FIELD_ID: i32 = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ColumnType {
    String,
    Long,
    Float,
    Double,
}

impl ColumnType {
    pub const NAMED: [(&str, ColumnType); 4] =
        [("string", Self::String), ("long", Self::Long), ("float", Self::Float), ("double", Self::Double)];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    fn arrow(self) -> DataType {
        match self {
            Self::String => DataType::Utf8,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
        }
    }
}

/// An input field that a spec wants stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    pub kind: ColumnType,
}

/// The place of a dimension in the table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    pub field_id: i32,
    pub name: String,
    pub dimension: Dimension,
}

/// The column of each wanted dimension. Those that `table` lacks are appended to it.
///
/// The first binding keeps the name. A later one with another type, or a name that differs only by case
/// (which several query engines cannot tell apart), gets a sibling such as `price__double`.
pub fn bind(table: &mut Vec<Column>, wanted: &[Dimension]) -> Vec<Column> {
    let names = table.iter().map(|column| column.name.as_str()).chain(OWN_COLUMNS);
    let mut taken: HashSet<String> = names.map(str::to_lowercase).collect();
    let mut bound: HashMap<Dimension, usize> = table.iter().map(|column| column.dimension.clone()).zip(0..).collect();
    let mut column_of = |dimension: &Dimension| {
        let index = *bound.entry(dimension.clone()).or_insert_with(|| {
            let sibling = format!("{}__{}", dimension.name, dimension.kind.name());
            let (mut name, mut attempt) = (dimension.name.clone(), 1);
            while !taken.insert(name.to_lowercase()) {
                name = if attempt == 1 { sibling.clone() } else { format!("{sibling}_{attempt}") };
                attempt += 1;
            }
            let field_id = table.last().map_or(FIRST_USER_FIELD_ID, |last| last.field_id + 1);
            table.push(Column { field_id, name, dimension: dimension.clone() });
            table.len() - 1
        });
        table[index].clone()
    };
    wanted.iter().map(&mut column_of).collect()
}

/// The schema of a segment: `__time`, the columns, then the record's position in Kafka.
pub fn segment_schema(columns: &[Column]) -> SchemaRef {
    let mut fields = vec![field(1, TIME, utc_micros(), false)];
    fields
        .extend(columns.iter().map(|column| field(column.field_id, &column.name, column.dimension.kind.arrow(), true)));
    // Optional, because a rolled-up row in the same table has no single position.
    fields.push(field(2, TOPIC, DataType::Utf8, true));
    fields.push(field(3, PARTITION, DataType::Int32, true));
    fields.push(field(4, OFFSET, DataType::Int64, true));
    Arc::new(Schema::new(fields))
}

pub fn utc_micros() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

pub(crate) fn field(id: i32, name: &str, kind: DataType, nullable: bool) -> Field {
    Field::new(name, kind, nullable).with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(table: &mut Vec<Column>, wanted: &[(&str, ColumnType)]) -> Vec<(i32, String)> {
        let wanted: Vec<_> = wanted.iter().map(|&(name, kind)| Dimension { name: name.into(), kind }).collect();
        bind(table, &wanted).into_iter().map(|column| (column.field_id, column.name)).collect()
    }

    #[test]
    fn a_binding_never_changes_and_conflicts_get_siblings() {
        use ColumnType::*;
        let table = &mut Vec::new();
        assert_eq!(bound(table, &[("price", Long), ("a.b", String)]), [(11, "price".into()), (12, "a.b".into())]);
        assert_eq!(
            bound(table, &[("a.b", String), ("price", Double), ("PRICE", Double), ("__offset", Long)]),
            [(12, "a.b"), (13, "price__double"), (14, "PRICE__double_2"), (15, "__offset__long")]
                .map(|(id, name)| (id, name.to_owned()))
        );
        assert_eq!(bound(table, &[("price", Long)]), [(11, "price".into())]);
    }
}
