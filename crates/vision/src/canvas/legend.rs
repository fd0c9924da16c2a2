//! Legends: panels in the picture's top left corner.

use super::{Canvas, Rect, Text, with_opacity};
use crate::labels::Color;

const PANEL: Color = [16, 18, 22, 200];
const WHITE: Color = [255; 4];
const GREY: Color = [200, 204, 210, 255];
const MOST_ROWS: usize = 12;

/// What a panel shows.
pub enum Legend {
    /// A list, of which as many first rows are shown as fit in half the picture's height.
    Rows(Vec<LegendRow>),
    /// A bar of colours.
    Scale {
        /// The colour at a share of the bar's length.
        color: fn(f32) -> Color,
        /// The figures at its left and right ends.
        ends: [String; 2],
    },
}

/// One line of a legend.
pub struct LegendRow {
    /// The colour that the row explains, if any.
    pub swatch: Option<Color>,
    /// The text at its left.
    pub name: String,
    /// The figure at its right.
    pub value: String,
}

impl Canvas {
    /// Paints `legends` below each other, and gives their rectangles.
    pub(super) fn paint_legends(&mut self, legends: &[Legend]) -> Vec<Rect> {
        let margin = self.padding();
        let mut panels: Vec<Rect> = Vec::new();
        for legend in legends {
            let corner = [margin, margin + panels.last().map_or(0, |panel| panel.bottom)];
            panels.extend(match legend {
                Legend::Rows(rows) => self.paint_rows(corner, rows),
                Legend::Scale { color, ends } => Some(self.paint_scale(corner, *color, ends)),
            });
        }
        panels
    }

    /// Paints a panel at `corner` for `lines` lines of text of this `width`.
    /// Returns the panel's rectangle, and then the rectangle for its text.
    fn paint_panel(&mut self, corner: [i32; 2], width: i32, lines: i32) -> [Rect; 2] {
        let padding = self.padding();
        let height = lines * self.line_height();
        let panel = Rect::at(corner, [width + 4 * padding, height + 2 * padding]);
        self.fill_rounded(panel, PANEL);
        [panel, Rect::at([panel.left + 2 * padding, panel.top + padding], [width, height])]
    }

    /// Paints a panel at `corner` with as many of `rows` as fit, and gives its rectangle; `None` if no row is shown.
    fn paint_rows(&mut self, corner: [i32; 2], rows: &[LegendRow]) -> Option<Rect> {
        let size = self.font_size;
        let line_height = self.line_height();
        let room = (self.frame().bottom - corner[1]).max(0) / 2 / line_height;
        let rows = &rows[..rows.len().min(MOST_ROWS).min(room as usize)];
        let texts: Vec<[Text; 2]> =
            rows.iter().map(|row| [&row.name, &row.value].map(|text| Text::new(text, size))).collect();
        let indent = if rows.iter().any(|row| row.swatch.is_some()) { size * 5 / 4 } else { 0 };
        let width = texts.iter().map(|[name, value]| indent + name.width() + size + value.width()).max()?;
        let [panel, content] = self.paint_panel(corner, width, rows.len() as i32);
        let tops = (content.top..).step_by(line_height as usize);
        for ((row, [name, value]), top) in rows.iter().zip(&texts).zip(tops) {
            if let Some(color) = row.swatch {
                let side = size * 4 / 5;
                let swatch = Rect::at([content.left, top + (line_height - side) / 2], [side; 2]);
                self.fill_rect(swatch, GREY);
                self.fill_rect(swatch.grown(-(size / 20).max(1)), with_opacity(color, 255));
            }
            self.write([content.left + indent, top], name, WHITE);
            self.write([content.right - value.width(), top], value, GREY);
        }
        Some(panel)
    }

    /// Paints a panel at `corner` with a colour bar, and the texts `ends` below its two ends. Gives its rectangle.
    fn paint_scale(&mut self, corner: [i32; 2], color: fn(f32) -> Color, ends: &[String; 2]) -> Rect {
        let [low, high] = ends.each_ref().map(|end| Text::new(end, self.font_size));
        let width = low.width() + 4 * self.font_size + high.width();
        let [panel, content] = self.paint_panel(corner, width, 2);
        let padding = self.padding();
        let middle = content.top + self.line_height();
        for x in 0..width {
            let column = Rect::at([content.left + x, content.top + padding], [1, self.font_size]);
            self.fill_rect(column, with_opacity(color(x as f32 / (width - 1) as f32), 255));
        }
        self.write([content.left, middle + padding / 2], &low, WHITE);
        self.write([content.right - high.width(), middle + padding / 2], &high, WHITE);
        panel
    }
}
