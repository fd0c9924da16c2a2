//! ONNX Runtime's answers for the pretrained models. `scripts/known-answers` writes their file.

use std::sync::LazyLock;

use serde_json::Value;

/// The part of `tests/data/known-answers.json` at `path`, such as `depth/chelsea`.
#[track_caller]
pub fn answer(path: &str) -> &'static Value {
    static ALL: LazyLock<Value> = LazyLock::new(|| {
        let file = std::fs::read(testkit::checkout("tests/data/known-answers.json")).unwrap();
        serde_json::from_slice(&file).unwrap()
    });
    ALL.pointer(&format!("/{path}")).unwrap_or_else(|| panic!("no answer is known for `{path}`"))
}

/// `found` must be within `tolerance` of `right`, which is a number or a list of them.
/// A list that was found may have more numbers at its end, as a keypoint has its score.
#[track_caller]
pub fn assert_near(found: &Value, right: &Value, tolerance: f64) {
    assert!(is_near(found, right, tolerance), "{found}, not within {tolerance} of {right}");
}

fn is_near(found: &Value, right: &Value, tolerance: f64) -> bool {
    match (found.as_f64(), right) {
        (Some(found), Value::Number(right)) => (found - right.as_f64().unwrap()).abs() <= tolerance,
        (None, Value::Array(right)) => {
            right.iter().enumerate().all(|(at, right)| is_near(&found[at], right, tolerance))
        }
        _ => false,
    }
}

/// A segmenter's answer must give the class of `right` its known share of the picture.
/// The known shares were counted at the model's output size, and ours at the picture's.
#[track_caller]
pub fn assert_share(found: &Value, right: &Value) {
    let class = found["classes"].as_array().unwrap().iter().find(|class| class["id"] == right["id"]);
    assert_near(&class.unwrap_or_else(|| panic!("no {right} in {found}"))["share"], &right["share"], 0.01);
}
