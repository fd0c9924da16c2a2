//! Lays an answer's arrays out for the shared memory, and writes the reply that says where they are.

use std::borrow::Cow;

use serde_json::Value;
use tasks::{Array, Prediction};

/// Each array starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// Stands in `stage_rows` in place of a detection's index, for a stage that ran on the whole frame.
const WHOLE_FRAME: i64 = -1;

/// What a reply puts into the shared memory.
#[derive(Default)]
pub struct Contents<'a> {
    /// Each array's offset and bytes.
    pub parts: Vec<(usize, Cow<'a, [u8]>)>,
    /// The bytes that the arrays take together.
    pub size: usize,
}

impl<'a> Contents<'a> {
    /// Adds `arrays`, and gives the reply that lists them.
    pub fn add(&mut self, arrays: Vec<Array<'a>>) -> String {
        let mut reply = "ok".to_owned();
        for Array { name, element, shape, bytes } in arrays {
            let offset = self.size;
            reply += &format!("\n{name} {} {offset} {}", element.numpy(), bytes.len());
            reply.extend(shape.iter().map(|length| format!(" {length}")));
            self.size += bytes.len().next_multiple_of(ALIGNMENT);
            self.parts.push((offset, bytes));
        }
        reply
    }

    /// Adds the answers of the stages within `prediction`, and gives the arrays of `prediction` itself.
    ///
    /// Each stage's reply lies in the shared memory, since those for hundreds of crops would not fit one message.
    pub fn add_stages(&mut self, prediction: &'a Prediction) -> Vec<Array<'a>> {
        let mut arrays = prediction.arrays();
        let of_frame = prediction.stages().map(|stages| (stages, WHOLE_FRAME));
        let of_detections =
            prediction.detections().unwrap_or_default().iter().map(|one| &one.stages).zip(0..);
        let mut names = Vec::new();
        let mut rows = Vec::new();
        let mut replies = Vec::new();
        for (stages, row) in of_frame.into_iter().chain(of_detections) {
            for (name, answer) in stages.iter() {
                names.push(name);
                rows.push(row);
                replies.push(self.add_stage(answer));
            }
        }
        if !names.is_empty() {
            arrays.extend([
                Array::texts("stages", names),
                Array::integers("stage_rows", rows.into_iter()),
                Array::texts("stage_replies", replies.iter().map(String::as_str)),
            ]);
        }
        arrays
    }

    /// Adds one stage's `answer`, and gives the reply that lists its arrays.
    fn add_stage(&mut self, answer: &'a Prediction) -> String {
        let mut arrays = self.add_stages(answer);
        arrays.push(Array::texts("task", [answer.task()]));
        if let Some(tally) = answer.tally {
            arrays.push(Array::integers("tally", [tally.votes.into(), tally.is_settled.into()].into_iter()));
        }
        self.add(arrays)
    }
}

/// The JSON of `prediction` without its stages' embeddings, which are sent as arrays since text costs milliseconds.
pub fn lean_json(prediction: &Prediction) -> Value {
    /// Removes the embedding of every stage within `json`, at any depth.
    fn thin_out(json: &mut Value) {
        for stage in
            json.get_mut("stages").and_then(Value::as_object_mut).into_iter().flat_map(|all| all.values_mut())
        {
            stage.as_object_mut().into_iter().for_each(|keys| _ = keys.shift_remove("embedding"));
            thin_out(stage);
        }
        json.get_mut("detections").and_then(Value::as_array_mut).into_iter().flatten().for_each(thin_out);
    }
    let mut json = prediction.json();
    thin_out(&mut json);
    json
}
