//! COCO's 80 classes, which most published detectors have.

/// The classes' names, in the order of their IDs.
const NAMES: &str = "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,\
    stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,\
    backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,\
    baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,\
    knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,\
    chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,\
    cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,\
    hair drier,toothbrush";

/// The IDs up to 90 that no class has.
const GAPS: [u64; 11] = [0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83];

/// Each class's ID and name.
pub fn all() -> impl Iterator<Item = (u64, &'static str)> {
    (0..=90).filter(|id| !GAPS.contains(id)).zip(NAMES.split(','))
}

/// COCO's names for a model of 80 classes, or of 91 that go by COCO's IDs. `None` for any other number.
pub fn names(classes: usize) -> Option<Vec<String>> {
    let by_id = |id| all().find(|(class_id, _)| *class_id == id).map_or("N/A", |(_, name)| name).to_owned();
    match classes {
        80 => Some(all().map(|(_, name)| name.to_owned()).collect()),
        91 => Some((0..=90).map(by_id).collect()),
        _ => None,
    }
}
