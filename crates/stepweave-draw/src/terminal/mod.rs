//! Draws reports as text with ANSI styles. The caller strips the styles where they are not wanted.

mod footer;
mod overview;
#[cfg(test)]
mod samples;
mod waterfall;

use anstyle::Style;

pub use self::footer::footer;
pub use self::overview::Overview;
pub use self::waterfall::waterfall;
use crate::color::StatusColor;

/// The fewest columns that the drawings are sure to fit in.
pub const MIN_WIDTH: usize = 30;
/// The style of headings.
pub const STRONG: Style = Style::new().bold();
/// The style of details and hints.
pub const FAINT: Style = StatusColor::Faint.style();
