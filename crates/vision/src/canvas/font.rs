//! Turns text into glyph bitmaps, from the built-in font or else from the machine's own fonts.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use ab_glyph::{Font, FontRef, GlyphId, point};
use fontdb::{Database, FaceInfo, ID, Style};

/// Each glyph is rasterised at this many offsets within a pixel, which keeps small letters evenly spaced.
const SUBPIXELS: usize = 3;
/// The cache is cleared once it holds this many glyphs. A server's pictures can ask for any number of font sizes.
const MOST_CACHED: usize = 1024;

static BUILT_IN: LazyLock<FontRef> = LazyLock::new(|| {
    FontRef::try_from_slice(include_bytes!("../../font/Inter-Medium.subset.otf")).expect("it is a font")
});

/// The machine's fonts are listed only when a character is missing from the built-in one.
static INSTALLED: LazyLock<Fallbacks> = LazyLock::new(|| {
    let mut database = Database::new();
    database.load_system_fonts();
    Fallbacks::new(database)
});

/// Glyphs by their character and font size.
type Cache = HashMap<(char, i32), Arc<Glyph>>;
static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// A glyph's pixels.
#[derive(Default, PartialEq)]
pub struct Bitmap {
    /// The bitmap's first column, relative to the pen's position.
    pub left: i32,
    /// The bitmap's first row, relative to the baseline. Rows above the baseline are negative.
    pub top: i32,
    pub width: usize,
    /// How much of each pixel the glyph covers, row by row.
    pub coverage: Vec<u8>,
}

/// One character at one font size, with a bitmap for each subpixel offset.
#[derive(PartialEq)]
struct Glyph {
    /// How far the pen moves on, in pixels.
    advance: f32,
    bitmaps: [Bitmap; SUBPIXELS],
}

impl Glyph {
    /// The glyph of `character` from the built-in font, or else from `fallbacks`, or else the missing-glyph sign.
    fn find(character: char, size: i32, fallbacks: impl FnOnce() -> Option<Self>) -> Self {
        Self::in_font(&BUILT_IN, character, size)
            .or_else(fallbacks)
            .unwrap_or_else(|| Self::rasterise(&BUILT_IN, GlyphId(0), size))
    }

    /// The glyph of `character` in `font`; `None` if the font cannot draw it.
    fn in_font(font: &FontRef, character: char, size: i32) -> Option<Self> {
        let id = font.glyph_id(character);
        // A colour emoji font has its characters, but no outlines for them.
        let is_drawable = id.0 != 0 && (character.is_whitespace() || font.outline(id).is_some());
        is_drawable.then(|| Self::rasterise(font, id, size))
    }

    /// Renders the glyph `id` of `font` at each subpixel offset, with an em square of `size` pixels.
    fn rasterise(font: &FontRef, id: GlyphId, size: i32) -> Self {
        let pixels_per_unit = size as f32 / font.units_per_em().unwrap_or(1000.0);
        let scale = pixels_per_unit * font.height_unscaled();
        let bitmap = |subpixel: usize| {
            let placed = id.with_scale_and_position(scale, point(subpixel as f32 / SUBPIXELS as f32, 0.0));
            let Some(outline) = font.outline_glyph(placed) else { return Bitmap::default() };
            let bounds = outline.px_bounds();
            let width = bounds.width() as usize;
            let mut coverage = vec![0; width * bounds.height() as usize];
            outline
                .draw(|x, y, share| coverage[y as usize * width + x as usize] = (255.0 * share + 0.5) as u8);
            Bitmap { left: bounds.min.x as i32, top: bounds.min.y as i32, width, coverage }
        };
        Self { advance: pixels_per_unit * font.h_advance_unscaled(id), bitmaps: std::array::from_fn(bitmap) }
    }
}

/// Fonts for the characters that the built-in one lacks.
struct Fallbacks {
    database: Database,
    /// The database's faces, with those most like the built-in font first.
    order: Vec<ID>,
}

impl Fallbacks {
    /// Ranks the faces of `database`: upright ones first, then sans-serif ones, then by nearness to medium weight.
    fn new(database: Database) -> Self {
        let mut faces: Vec<&FaceInfo> = database.faces().collect();
        faces.sort_by_key(|face| {
            let name = &face.post_script_name;
            (face.style != Style::Normal, !name.contains("Sans"), face.weight.0.abs_diff(500), name)
        });
        let order = faces.iter().map(|face| face.id).collect();
        Self { database, order }
    }

    /// The glyph of `character` from the first face that can draw it; `None` if none can.
    fn glyph(&self, character: char, size: i32) -> Option<Glyph> {
        let in_file = |bytes: &[u8], index| {
            Glyph::in_font(&FontRef::try_from_slice_and_index(bytes, index).ok()?, character, size)
        };
        self.order.iter().find_map(|&face| self.database.with_face_data(face, in_file)?)
    }
}

/// One line of glyphs, set from left to right with no shaping.
pub struct Text(Vec<Arc<Glyph>>);

impl Text {
    /// Sets `text` with an em square of `size` pixels.
    pub fn new(text: &str, size: i32) -> Self {
        let mut cache = report::locked(&CACHE);
        if cache.len() >= MOST_CACHED {
            cache.clear();
        }
        let glyph = |character: char| {
            let character = if character.is_control() { ' ' } else { character };
            let find = || Arc::new(Glyph::find(character, size, || INSTALLED.glyph(character, size)));
            cache.entry((character, size)).or_insert_with(find).clone()
        };
        Self(text.chars().map(glyph).collect())
    }

    /// The line's width in pixels.
    pub fn width(&self) -> i32 {
        self.0.iter().map(|glyph| glyph.advance).sum::<f32>().ceil() as i32
    }

    /// Each glyph's bitmap, with the x of the pen in whole pixels from the start of the line.
    pub fn bitmaps(&self) -> impl Iterator<Item = (i32, &Bitmap)> {
        self.0.iter().scan(0.0, |pen: &mut f32, glyph| {
            let subpixels = (*pen * SUBPIXELS as f32).round() as usize;
            *pen += glyph.advance;
            Some(((subpixels / SUBPIXELS) as i32, &glyph.bitmaps[subpixels % SUBPIXELS]))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_font_has_latin_greek_and_cyrillic() {
        let letters =
            (' '..='~').chain('À'..='ň').chain('α'..='ω').chain('Ѐ'..='џ').chain("ŠžőșệΆΩґқ…".chars());
        let missing: String =
            letters.filter(|&letter| Glyph::in_font(&BUILT_IN, letter, 13).is_none()).collect();
        assert_eq!(missing, "");
    }

    #[test]
    fn a_character_in_no_font_gets_a_visible_sign_and_one_in_a_fallback_gets_its_glyph() {
        let mut database = Database::new();
        database.load_font_data(b"no font".to_vec());
        database
            .load_font_file(concat!(env!("CARGO_MANIFEST_DIR"), "/font/Inter-Medium.subset.otf"))
            .unwrap();
        let fallbacks = Fallbacks::new(database);
        let sign = Glyph::find('皖', 20, || fallbacks.glyph('皖', 20));
        assert!(sign.bitmaps[0].coverage.iter().any(|&coverage| coverage > 128));
        // The only font at hand is the built-in one, so one of its letters stands in for the character.
        let found = Glyph::find('皖', 20, || fallbacks.glyph('Ж', 20));
        assert!(found != sign && found == Glyph::find('Ж', 20, || None));
    }
}
