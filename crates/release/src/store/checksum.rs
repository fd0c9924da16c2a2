//! JSON files with a checksum, which shows whether they are damaged.
//!
//! The last key, `sha256`, is the hash of the file without it. A reader that does not know that key
//! ignores it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const KEY: &str = "sha256";

fn pretty(object: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(object).expect("a record is plain data")
}

/// The JSON of `record`, which must be a struct, with its checksum as the last key.
pub(super) fn encode(record: &impl Serialize) -> Vec<u8> {
    let mut object = serde_json::to_value(record).expect("a record is plain data");
    object[KEY] = report::sha256(&pretty(&object)).into();
    pretty(&object)
}

/// Parses `file`; `None` if its checksum is wrong.
/// Old runners wrote some records with no checksum. Such a file is accepted if its last key is `last_key`.
pub(super) fn decode<T: DeserializeOwned>(file: &[u8], last_key: Option<&str>) -> Option<T> {
    let mut object: Map<String, Value> = serde_json::from_slice(file).ok()?;
    let whole = match object.shift_remove(KEY) {
        Some(_) => encode(&object) == file,
        None => last_key.is_some() && object.keys().next_back().map(String::as_str) == last_key,
    };
    if !whole {
        return None;
    }
    serde_json::from_value(Value::Object(object)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_bit_goes_unseen() {
        let record = serde_json::json!({"seconds": 0.1, "history": [3, 1], "last": []});
        let file = encode(&record);
        assert_eq!(decode(&file, None), Some(record.clone()));
        assert_eq!(decode(&pretty(&record), Some("last")), Some(record));
        for bit in 0..8 * file.len() {
            let mut changed = file.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode::<Value>(&changed, Some("last")), None, "bit {bit}");
        }
    }
}
