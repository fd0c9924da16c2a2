"""The benchmark networks' names, and the height and width of their inputs."""

SIZES = {
    "squeezenet1_1": (224, 224),
    "resnet18": (224, 224),
    "mobilenet_v2": (224, 224),
    "fcn_resnet18": (512, 1024),
    "lraspp": (512, 512),
    "fcn_resnet50": (512, 512),
    "yolov8n": (640, 640),
    "yolo11n": (640, 640),
    "vit_s": (224, 224),
    "segformer_b0": (512, 512),
}
