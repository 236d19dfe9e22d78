//! The types of expressions, and PostgreSQL's rules for mixing them.

use std::fmt;

use arrow::datatypes::{DataType, IntervalUnit};
use tailrace_change::{ColumnType, Scalar, TextKind};

use crate::number::Number;

/// The most digits that a decimal in the lake has.
pub const MAX_PRECISION: u8 = 38;
/// Parquet writers disagree on the physical type of one digit.
const MIN_PRECISION: u8 = 2;
/// PostgreSQL gives a quotient near 1 this many decimal places.
const QUOTIENT_SCALE: u8 = 20;

/// What is known of a numeric's digits before any row is seen. It decides the type in the lake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Digits {
    /// At most `whole` digits before the point, and at most `scale` after it.
    Fixed {
        whole: u8,
        scale: u8,
    },
    /// It comes of a division, whose scale depends on the values.
    Quotient,
    Any,
}

impl Digits {
    /// Combines two, by `rule` over `(whole, scale)` pairs if both are fixed.
    pub fn with(self, other: Self, rule: impl Fn((u8, u8), (u8, u8)) -> (u8, u8)) -> Self {
        match (self, other) {
            (Self::Fixed { whole: a, scale: b }, Self::Fixed { whole: c, scale: d }) => {
                let (whole, scale) = rule((a, b), (c, d));
                Self::fixed(whole, scale)
            }
            (Self::Any, _) | (_, Self::Any) => Self::Any,
            _ => Self::Quotient,
        }
    }

    pub fn fixed(whole: u8, scale: u8) -> Self {
        if scale > MAX_PRECISION { Self::Any } else { Self::Fixed { whole: whole.min(MAX_PRECISION), scale } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// A quoted literal or NULL, which takes the type that its place asks for.
    Unknown,
    Boolean,
    SmallInt,
    Int,
    Long,
    Numeric(Digits),
    Float,
    Double,
    Date,
    Timestamp,
    TimestampTz,
    Time,
    Interval,
    Text,
    Padded,
    Enum,
    Json,
    Jsonb,
    /// See [`TextKind::Other`].
    Other,
    Uuid,
    Binary,
    List(Scalar, TextKind),
}

impl Type {
    pub const NUMERIC: Self = Self::Numeric(Digits::Any);

    /// The scalars that have a twin here.
    const TWINS: [(Scalar, Self); 12] = [
        (Scalar::Boolean, Self::Boolean),
        (Scalar::SmallInt, Self::SmallInt),
        (Scalar::Int, Self::Int),
        (Scalar::Long, Self::Long),
        (Scalar::Float, Self::Float),
        (Scalar::Double, Self::Double),
        (Scalar::Date, Self::Date),
        (Scalar::Time, Self::Time),
        (Scalar::Timestamp, Self::Timestamp),
        (Scalar::TimestampTz, Self::TimestampTz),
        (Scalar::Uuid, Self::Uuid),
        (Scalar::Binary, Self::Binary),
    ];

    pub fn of(column: ColumnType, kind: TextKind) -> Self {
        match column.scalar {
            scalar if column.list => Self::List(scalar, kind),
            Scalar::String => match kind {
                TextKind::Text => Self::Text,
                TextKind::Padded => Self::Padded,
                TextKind::Enum => Self::Enum,
                TextKind::Json => Self::Json,
                TextKind::Jsonb => Self::Jsonb,
                TextKind::Numeric => Self::NUMERIC,
                TextKind::Interval => Self::Interval,
                TextKind::Other => Self::Other,
            },
            Scalar::Decimal { precision, scale } => {
                Self::Numeric(Digits::fixed(precision.saturating_sub(scale), scale))
            }
            scalar => Self::TWINS.iter().find(|twin| twin.0 == scalar).map_or(Self::Text, |twin| twin.1),
        }
    }

    pub fn in_lake(self) -> ColumnType {
        let scalar = match self {
            Self::List(scalar, _) => return ColumnType { scalar, list: true },
            Self::Numeric(Digits::Fixed { whole, scale }) => {
                Scalar::Decimal { precision: (whole + scale).clamp(MIN_PRECISION, MAX_PRECISION), scale }
            }
            Self::Numeric(Digits::Quotient) => {
                Scalar::Decimal { precision: MAX_PRECISION, scale: QUOTIENT_SCALE }
            }
            other => Self::TWINS.iter().find(|twin| twin.1 == other).map_or(Scalar::String, |twin| twin.0),
        };
        scalar.into()
    }

    /// How values are held between operators. Few layouts mean few kernels.
    pub fn layout(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::SmallInt | Self::Int | Self::Long => DataType::Int64,
            Self::Date | Self::Time | Self::Timestamp | Self::TimestampTz => DataType::Int64,
            Self::Numeric(_) => DataType::FixedSizeBinary(Number::BYTES as i32),
            Self::Float | Self::Double => DataType::Float64,
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Unknown
            | Self::Text
            | Self::Padded
            | Self::Enum
            | Self::Json
            | Self::Jsonb
            | Self::Other => DataType::Utf8,
            Self::Uuid | Self::Binary => DataType::Binary,
            Self::List(..) => self.in_lake().arrow(),
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Int | Self::Long)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Numeric(_))
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonb)
    }

    /// Among the other types is `citext`.
    pub fn is_collatable(self) -> bool {
        matches!(
            self,
            Self::Unknown | Self::Text | Self::Padded | Self::Other | Self::List(Scalar::String, _)
        )
    }

    /// A date or a timestamp.
    pub fn is_instant(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    /// The digits that a value has as a numeric.
    pub fn digits(self) -> Digits {
        match self {
            Self::SmallInt => Digits::fixed(5, 0),
            Self::Int => Digits::fixed(10, 0),
            Self::Long => Digits::fixed(19, 0),
            Self::Numeric(digits) => digits,
            _ => Digits::Any,
        }
    }

    /// Among numbers, and among instants, a type converts by itself to those of a higher rank.
    fn rank(self) -> u8 {
        match self {
            Self::SmallInt | Self::Date => 0,
            Self::Int | Self::Timestamp => 1,
            Self::Long | Self::TimestampTz => 2,
            Self::Numeric(_) => 3,
            Self::Float => 4,
            _ => 5,
        }
    }

    /// Whether a value converts to `target` with no CAST.
    pub fn converts_to(self, target: Self) -> bool {
        let related = (self.is_number() && target.is_number()) || (self.is_instant() && target.is_instant());
        let textual = matches!((self, target), (Self::Padded | Self::Enum, Self::Text));
        self == target || self == Self::Unknown || textual || (related && self.rank() <= target.rank())
    }

    /// The type that holds both, as for the branches of a CASE.
    pub fn common(self, other: Self) -> Option<Self> {
        let wider = [other, self].into_iter().find(|&ty| self.converts_to(ty) && other.converts_to(ty))?;
        Some(match wider {
            Self::Numeric(_) if self != Self::Unknown && other != Self::Unknown => {
                Self::Numeric(self.digits().with(other.digits(), |a, b| (a.0.max(b.0), a.1.max(b.1))))
            }
            wider => wider,
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown | Self::Text => "text",
            Self::Boolean => "boolean",
            Self::SmallInt => "smallint",
            Self::Int => "integer",
            Self::Long => "bigint",
            Self::Numeric(_) => "numeric",
            Self::Float => "real",
            Self::Double => "double precision",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Time => "time",
            Self::Interval => "interval",
            Self::Padded => "character",
            Self::Enum => "enum",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Other => "(a type that lands as text)",
            Self::Uuid => "uuid",
            Self::Binary => "bytea",
            Self::List(scalar, kind) => return write!(f, "{}[]", Self::of((*scalar).into(), *kind)),
        })
    }
}
