//! CTC readers, in each form that exports and alphabets come in.

use engine::{Cpu, Engine};
use graph::Tensor;
use jdeploy_tasks::parameters::Parameters;
use jdeploy_tasks::{Model, Query};
use testkit::folder::{Folder, refused};
use vision::Picture;

/// A reader of four classes whose steps have these `classes`, in an output of this `shape`.
fn reader(classes: [usize; 7], shape: &[usize]) -> Folder {
    let has_classes_first = shape.ends_with(&[4, 7]);
    let logit = |at: usize| {
        let [step, class] = if has_classes_first { [at % 7, at / 7] } else { [at / 4, at % 4] };
        if classes[step] == class { 3.0 } else { 0.0 }
    };
    Folder::with(&[1, 3, 8, 28], |b, _| Ok(b.tensor(Tensor::new(shape, (0..28).map(logit).collect()))))
}

fn read(model: &Model) -> (String, f32) {
    let black = Picture::new(28, 8, vec![0; 28 * 8 * 3]).unwrap();
    let inputs = model.interface.tensors(black.frame()).unwrap();
    let outputs = Cpu::new(model.network.graph().unwrap()).unwrap().infer(inputs).unwrap();
    let answer = model
        .interface
        .decode(outputs, Query { size: black.size(), parameters: &Parameters::default() }, None)
        .unwrap();
    let line = answer.text().unwrap();
    (line.text.clone(), (1000.0 * line.score).round())
}

#[test]
fn the_blank_is_first_or_last_the_axes_are_in_either_order_and_the_alphabet_may_list_the_blank() {
    for shape in [&[1, 7, 4][..], &[1, 4, 7], &[7, 1, 4], &[7, 4]] {
        for (blank, classes, alphabets) in [
            ("first", [1, 1, 0, 1, 3, 2, 0], ["a\n \n皖\n", "#\r\na\r\n \r\n皖"]),
            ("last", [0, 0, 3, 0, 2, 1, 3], ["\u{feff}a\n \n皖\n", "a\n \n皖\n<blank>\n"]),
        ] {
            let folder = reader(classes, shape);
            for alphabet in alphabets {
                folder.write("abc.txt", alphabet);
                let card = format!("task = 'text'\npreset = 'unit'\nalphabet = 'abc.txt'\nblank = '{blank}'");
                // A logit of 3 among three of 0.
                assert_eq!(
                    read(&folder.carded(&card).unwrap()),
                    ("aa皖 ".into(), 870.0),
                    "{shape:?} {alphabet:?}"
                );
            }
        }
    }
}

#[test]
fn an_alphabet_that_fits_no_output_is_refused_and_an_unknown_blank_is_a_question() {
    let folder = reader([0; 7], &[1, 7, 4]);
    let card = |keys: &str| folder.carded(&format!("task = 'text'\npreset = 'unit'\n{keys}"));
    refused(card(""), "needs its alphabet");
    refused(card(&format!("alphabet = {:?}", ["a"; 9])), "no output has a class for each");
    let open = card("alphabet = ['a', 'b', 'c']").unwrap().interface.open;
    assert_eq!(
        open[0].choices.iter().map(|choice| &*choice.flags).collect::<Vec<_>>(),
        ["--blank first", "--blank last"]
    );
}

#[test]
fn a_reader_with_no_alphabet_is_asked_for_one() {
    let error = reader([0; 7], &[1, 7, 4]).load("task = 'classify'").err().unwrap().render();
    assert!(error.contains("reader of text") && error.contains("--alphabet"), "{error}");
}
