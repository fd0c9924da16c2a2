//! Seeded mutations of cards, labels and colours. Each gives an error or a recipe that holds together.

use std::time::{Duration, Instant};

use vision::catalog;

use testkit::folder::{Folder, HasRecipe};

const CARD: &str = "format = 1\npreset = 'tf'\nmean = [0.5, 0.4, 0.3]\nstd = [0.2]\nsize = '6x4'\nfit = 'crop'\n\
                    labels = 'labels'\ncolors = 'colors'\n";
const LABELS: [&str; 4] = [
    "0: n01440764 a\n1: \"b\"\n2: é\n",
    r#"{"id2label": {"0": "a", "1": ["n", "b"], "2": "c"}}"#,
    r#"{"a": 0, "b": 1, "c": 2}"#,
    "{0: 'a', 1: \"b\", 2: 'c'}",
];
const COLORS: &str = "0 0 0 0\n#ff8000\n1,2,3\n";
const PIECES: [&str; 14] = [
    "\n",
    "\r",
    "\0",
    "\"",
    "'",
    "[",
    "{",
    "é",
    "\u{feff}",
    "-",
    "nan",
    "1e308",
    "#",
    "99999999999999999999",
];

fn mutated(rng: &mut fastrand::Rng, text: &str) -> Vec<u8> {
    let mut bytes = Vec::from(text);
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..4)).min(bytes.len());
        let piece = match rng.u8(..4) {
            0 => vec![rng.u8(..)],
            1 => bytes[start..end].repeat(rng.usize(..300)),
            2 => vec![],
            _ => PIECES[rng.usize(..PIECES.len())].into(),
        };
        bytes.splice(start..end, piece);
    }
    bytes
}

#[test]
fn no_card_label_or_colour_file_panics() {
    let folder = Folder::shaped(&[1, 3, 4, 6], &[1, 3]);
    let end = Instant::now() + Duration::from_secs(testkit::rounds(2, 300) as u64);
    let mut accepted = 0;
    for seed in (0..).take_while(|&seed| seed < 200 || Instant::now() < end) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let card = if seed % 7 == 0 { catalog::CARDS[1].1 } else { CARD };
        let files = [("m.toml", card), ("labels", LABELS[rng.usize(..LABELS.len())]), ("colors", COLORS)];
        let victim = rng.usize(..files.len());
        for (index, (name, text)) in files.into_iter().enumerate() {
            folder.write(name, if index == victim { mutated(&mut rng, text) } else { text.into() });
        }
        let loaded = std::panic::catch_unwind(|| folder.load("")).unwrap_or_else(|_| panic!("seed {seed}"));
        if let Ok(model) = loaded {
            let recipe = model.recipe();
            assert_eq!([recipe.labels.len(), recipe.colors.len()], [3; 2], "seed {seed}");
            assert!(recipe.input.std.iter().all(|&std| std > 0.0), "seed {seed}");
            accepted += 1;
        }
    }
    assert!(accepted > 0);
}
