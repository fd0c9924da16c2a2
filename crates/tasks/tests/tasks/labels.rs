//! Label and colour files.

use jdeploy_tasks::Recipe;
use report::Result;

use testkit::folder::{Folder, HasRecipe, refused};

fn read(key: &str, content: impl AsRef<[u8]>, classes: usize) -> Result<Recipe> {
    let folder = Folder::shaped(&[1, 3, 4, 4], &[1, classes]);
    folder.write("list.txt", content);
    Ok(folder.carded(&format!("{key} = 'list.txt'"))?.recipe())
}

#[test]
fn every_spelling_gives_the_same_labels() {
    let texts = [
        "cat\ncafé table\ndog",
        "\u{feff}cat\r\ncafé table \r\ndog\r\n\r\n\r\n",
        "cat\rcafé table\rdog\r",
        "n01440764 cat\nn01443537 café table\nn01484850 dog\n",
        "2 dog\n0 cat\n1 café table\n",
        "cat;café table;dog;\n",
        "nc: 3 # classes\nnames: [cat, 'café table', dog]\n",
        "names:\n  2: dog\n  0: cat\n  1: café table\nval: v\n",
        "---\nnames:\n- cat\n- café table\n- dog\n",
        "0: cat\n1: café table\n2: dog\n",
        "0,\"cat\"\n1,\"café table\"\n2,\"dog\"\n",
        r#"[" cat ", "café table", "dog"]"#,
        r#"{"id2label": {"2": "dog", "0": "cat", "1": "café table"}}"#,
        r#"{"0": ["n01", "cat"], "1": ["n02", "café table"], "2": ["n03", "dog"]}"#,
        r#"{"dog": 2, "cat": 0, "café table": 1}"#,
        "{0: 'cat',\n 1: \"café table\",\n 2: 'dog'}\n",
    ];
    let wide = |unit: fn(u16) -> [u8; 2]| texts[1].encode_utf16().flat_map(unit).collect();
    let encoded = [wide(u16::to_le_bytes), wide(u16::to_be_bytes)];
    for bytes in texts.map(Vec::from).into_iter().chain(encoded) {
        assert_eq!(read("labels", &bytes, 3).unwrap().labels, ["cat", "café table", "dog"]);
    }
}

#[test]
fn bytes_of_no_declared_encoding_are_refused_by_their_line() {
    // Latin-1, GBK, and UTF-16 with no byte order mark.
    for bytes in [&b"cat\ncaf\xe9\n"[..], b"cat\n\xb9\xb7\n", b"a\n\0b\0"] {
        refused(read("labels", bytes, 2), "list.txt`: line 2 is not UTF-8");
    }
}

#[test]
fn class_numbers_never_shift() {
    assert_eq!(read("labels", "a\n\nc\n", 3).unwrap().labels, ["a", "class 1", "c"]);
    assert_eq!(read("labels", "1 euro\n2 euro\n", 2).unwrap().labels, ["1 euro", "2 euro"]);
    assert_eq!(read("labels", "road\n", 1).unwrap().labels, ["background", "road"]);
    refused(read("labels", "a\n\nb\nc\n", 3), "line 2 is blank");
    refused(read("labels", "a\nb\nc\nd\n", 3), "has 4 labels, but the model has 3 classes");
    refused(read("labels", "a\n".repeat(1000), 1001), "background class first");
    refused(read("labels", "2 b\n1 a\n3 c\n", 3), "numbered from 1");
    refused(read("labels", "names:\n  1: a\n  2: b\n", 2), "a map from 0");
    refused(read("labels", "names: [a, b\n", 2), "not valid YAML");
    refused(read("labels", "", 3), "has 0 labels");
    refused(read("labels", "{\n\"1\": \"a\",\n\"2\": \"b\"\n}", 4), "classes from 0");
}

#[test]
fn broken_json_is_not_taken_for_one_name_a_line() {
    for text in
        ["// pets\n{\"0\": \"cat\"}\n\n", "# pets\n['cat', 'dog']", "[\"cat\",\n\"dog\"", "[\n\"cat\","]
    {
        refused(read("labels", text, 2), "valid JSON");
    }
    assert_eq!(read("labels", "[unknown]\ncat\n", 2).unwrap().labels, ["[unknown]", "cat"]);
}

#[test]
fn brackets_and_quotes_can_be_classes() {
    let characters: Vec<String> = ('!'..='~').map(String::from).collect();
    for text in [characters.join("\n"), format!("{characters:?}")] {
        assert_eq!(read("labels", text, characters.len()).unwrap().labels, characters);
    }
    assert_eq!(read("labels", "[\n'\n]\n", 3).unwrap().labels, ["[", "'", "]"]);
}

#[test]
fn colours_are_read_or_their_line_is_named() {
    let colors = read("colors", "\u{feff}0 0 0 0\r\n1,\t2, 3\r\n#ff8000\r\n9 9 9\r\n\r\n", 3).unwrap().colors;
    assert_eq!(colors, [[0, 0, 0, 0], [1, 2, 3, 150], [255, 128, 0, 150]]);
    refused(read("colors", "0 0 0\n0 256 0\n", 2), "colour 2 of");
    refused(read("colors", "0 0 0\n", 2), "has 1 colour, but the model has 2 classes");
}

#[test]
fn the_usual_colours_differ_and_spare_the_background() {
    let usual = read("labels", "Background\n".to_owned() + &"a\n".repeat(149), 150).unwrap().colors;
    assert_eq!(usual[..2], [[0, 0, 0, 0], [255, 87, 30, 150]]);
    assert_eq!(usual.iter().collect::<std::collections::BTreeSet<_>>().len(), 150);
}

#[test]
fn yaml_aliases_have_a_limit() {
    let aliased = read("labels", "pets: &pets [cat, dog]\nnames: *pets\n", 2);
    assert_eq!(aliased.unwrap().labels, ["cat", "dog"]);
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let laughs = format!("a0: &a0 [x]\n{}names: [cat, dog]\n", (1..12).map(level).collect::<String>());
    refused(read("labels", laughs, 2), "aliases stand for more than 16.0 MiB");
}
