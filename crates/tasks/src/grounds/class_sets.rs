//! The classes of ImageNet, VOC and COCO, and the built-in photos that are known to show some of them.

use vision::Picture;

use crate::detect::coco_classes;

/// WordNet's names for ImageNet's classes, one a line.
const IMAGENET: &str = include_str!("../../../../models/imagenet.txt");
/// Pascal VOC's 20 classes, in the order of their IDs.
const VOC: &str = "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,\
    person,pottedplant,sheep,sofa,train,tvmonitor";

/// A built-in photo.
#[derive(Clone, Copy)]
pub enum Photo {
    Cat,
    Coffee,
    Cameraman,
    Astronaut,
}

impl Photo {
    pub const ALL: [Self; 4] = [Self::Cat, Self::Coffee, Self::Cameraman, Self::Astronaut];

    /// Decodes the photo.
    pub fn picture(self) -> Picture {
        let jpeg: &[u8] = match self {
            Self::Cat => return Picture::built_in(),
            Self::Coffee => include_bytes!("../../../../photos/small/coffee.jpg"),
            Self::Cameraman => include_bytes!("../../../../photos/small/camera.jpg"),
            Self::Astronaut => include_bytes!("../../../../photos/small/astronaut.jpg"),
        };
        Picture::decode(jpeg, true).expect("the built-in photos are JPEGs").0
    }
}

/// The classes of a public dataset, in the order that models give them.
pub struct ClassSet {
    pub name: &'static str,
    pub labels: Vec<String>,
    /// Three photos, each with the classes that are a right answer for it. The first two show different things.
    pub known: Vec<(Photo, Vec<usize>)>,
}

impl ClassSet {
    /// The public set for a model with this number of `classes`, which may include a background as class 0.
    /// `None` if no set that we know has that size.
    pub fn of_size(classes: usize) -> Option<Self> {
        use Photo::{Astronaut, Cameraman, Cat, Coffee};
        let owned = |names: &str, separator| names.split_terminator(separator).map(str::to_owned).collect();
        // ImageNet lists several names for a class. The photos' classes are given by the first of those.
        let (name, mut labels, known): (_, Vec<String>, [(Photo, &[&str]); 3]) = match classes {
            1000 | 1001 => (
                "ImageNet",
                owned(IMAGENET, '\n'),
                [
                    (Cat, &["tabby", "tiger cat", "Persian cat", "Egyptian cat"]),
                    (Coffee, &["espresso", "cup"]),
                    (Cameraman, &["tripod", "reflex camera"]),
                ],
            ),
            20 | 21 => (
                "VOC",
                owned(VOC, ','),
                [(Cat, &["cat"]), (Astronaut, &["person"]), (Cameraman, &["person"])],
            ),
            80 | 81 | 91 => (
                "COCO",
                coco_classes::names(if classes == 91 { 91 } else { 80 })?,
                [(Coffee, &["cup"]), (Astronaut, &["person"]), (Cat, &["cat"])],
            ),
            _ => return None,
        };
        if labels.len() < classes {
            labels.insert(0, "background".into());
        }
        let ids = |names: &[&str]| {
            let is_named =
                |id: &usize| labels[*id].split(',').next().is_some_and(|first| names.contains(&first));
            (0..classes).filter(is_named).collect()
        };
        let known = known.into_iter().map(|(photo, names)| (photo, ids(names))).collect();
        Some(Self { name, labels, known })
    }
}
