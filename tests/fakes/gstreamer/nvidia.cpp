// Stand-ins for a Jetson's GStreamer plugins, with their names and versions. With CODECS defined this is
// `nvvideo4linux2`, which holds the decoder, the encoder and here the camera too; without, it is `nvvidconv`.
//
// The converter keeps the limits of NVIDIA's: a short list of formats, one side in NVMM, and no regard
// for the colorimetry in caps. An NVMM buffer here is ordinary memory, in limited BT.601 if it is YUV.
// Each element that frames reach adds its name to the file `elements` in $STAND_IN_FOLDER. If that
// folder holds `no-encoder`, the encoder fails to start, as on an Orin Nano.
// The camera shows green, and leaves the files `open` and `closed` there. With `camera-ends` it gives one frame,
// with `camera-stalls` none, and with `camera-hangs` it never closes.

#include <gst/base/gstbasetransform.h>
#include <gst/video/video.h>

#include <fstream>
#include <string>

#define PACKAGE "stand-in"
#define NVMM(formats) GST_VIDEO_CAPS_MAKE_WITH_FEATURES("memory:NVMM", formats)

static std::string in_folder(const char *name) { return std::string(g_getenv("STAND_IN_FOLDER")) + "/" + name; }

static void report(const char *element) { std::ofstream(in_folder("elements"), std::ios::app) << element << "\n"; }

static void describe(gpointer type, const char *kind, const char *sink, const char *source) {
    GstElementClass *element = GST_ELEMENT_CLASS(type);
    gst_element_class_set_static_metadata(element, "Stand-in", kind, "A stand-in for tests", "jdeploy");
    if (sink) {
        gst_element_class_add_pad_template(
            element, gst_pad_template_new("sink", GST_PAD_SINK, GST_PAD_ALWAYS, gst_caps_from_string(sink)));
    }
    gst_element_class_add_pad_template(
        element, gst_pad_template_new("src", GST_PAD_SRC, GST_PAD_ALWAYS, gst_caps_from_string(source)));
}

#ifndef CODECS

#define FORMATS "{ I420, UYVY, YUY2, YVYU, NV12, NV16, NV24, GRAY8, BGRx, RGBA, Y42B }"
#define BOTH_MEMORIES NVMM(FORMATS) ";" GST_VIDEO_CAPS_MAKE(FORMATS)

struct Converter {
    GstBaseTransform parent;
    GstVideoInfo from, to;
};
typedef GstBaseTransformClass ConverterClass;
G_DEFINE_TYPE(Converter, converter, GST_TYPE_BASE_TRANSFORM)

static GstCaps *transform_caps(GstBaseTransform *, GstPadDirection, GstCaps *caps, GstCaps *filter) {
    GstCaps *other = gst_caps_new_empty();
    for (const char *memory : {"memory:NVMM", "memory:SystemMemory"}) {
        for (guint index = 0; index < gst_caps_get_size(caps); index++) {
            GstStructure *fields = gst_structure_copy(gst_caps_get_structure(caps, index));
            gst_structure_remove_fields(fields, "format", "colorimetry", "chroma-site", nullptr);
            gst_caps_append_structure_full(other, fields, gst_caps_features_from_string(memory));
        }
    }
    if (filter) gst_caps_take(&other, gst_caps_intersect_full(filter, other, GST_CAPS_INTERSECT_FIRST));
    return other;
}

static bool in_nvmm(GstCaps *caps) { return gst_caps_features_contains(gst_caps_get_features(caps, 0), "memory:NVMM"); }

static void assume_bt601(GstVideoInfo *info) {
    if (GST_VIDEO_INFO_IS_YUV(info)) gst_video_colorimetry_from_string(&info->colorimetry, "bt601");
}

static gboolean set_caps(GstBaseTransform *base, GstCaps *from, GstCaps *to) {
    Converter *self = (Converter *)base;
    if (!gst_video_info_from_caps(&self->from, from) || !gst_video_info_from_caps(&self->to, to)) return FALSE;
    // The one inside the decoder stands for its surfaces, which do know the stream's colorimetry.
    const bool surface = g_str_equal(GST_OBJECT_NAME(base), "surface");
    const GstStructure *fields = gst_caps_get_structure(from, 0);
    if (!surface || !gst_structure_has_field(fields, "colorimetry")) assume_bt601(&self->from);
    assume_bt601(&self->to);
    if (!surface) report("nvvidconv");
    return in_nvmm(from) || in_nvmm(to);
}

static gboolean unit_size(GstBaseTransform *, GstCaps *caps, gsize *size) {
    GstVideoInfo info;
    if (!gst_video_info_from_caps(&info, caps)) return FALSE;
    *size = info.size;
    return TRUE;
}

static GstFlowReturn transform(GstBaseTransform *base, GstBuffer *input, GstBuffer *output) {
    Converter *self = (Converter *)base;
    GstVideoFrame from, to;
    if (!gst_video_frame_map(&from, &self->from, input, GST_MAP_READ) ||
        !gst_video_frame_map(&to, &self->to, output, GST_MAP_WRITE)) {
        return GST_FLOW_ERROR;
    }
    GstVideoConverter *converter = gst_video_converter_new(&self->from, &self->to, nullptr);
    gst_video_converter_frame(converter, &from, &to);
    gst_video_converter_free(converter);
    gst_video_frame_unmap(&from);
    gst_video_frame_unmap(&to);
    return GST_FLOW_OK;
}

static void converter_class_init(ConverterClass *type) {
    describe(type, "Filter/Converter/Video/Scaler", BOTH_MEMORIES, BOTH_MEMORIES);
    type->transform_caps = transform_caps;
    type->set_caps = set_caps;
    type->get_unit_size = unit_size;
    type->transform = transform;
}

static void converter_init(Converter *) {}

static gboolean load(GstPlugin *plugin) {
    // NVIDIA's elements fail on a display that is not the board's own.
    return !g_getenv("DISPLAY") && gst_element_register(plugin, "nvvidconv", GST_RANK_PRIMARY, converter_get_type());
}

GST_PLUGIN_DEFINE(1, 14, nvvidconv, "A stand-in", load, "1.2.3", "Proprietary", PACKAGE, "none")

#else

static GstPadProbeReturn first_frame(GstPad *, GstPadProbeInfo *, gpointer element) {
    report((const char *)element);
    // NVIDIA's elements print to stdout.
    for (int line = 0; line < 5000; line++) g_print("NvMMLiteOpen : Block : BlockType = 261\n");
    return GST_PAD_PROBE_REMOVE;
}

// Makes `self` the element `name`, which does the work of the pipeline `inside`.
static void fill(GstBin *self, const char *name, const char *inside) {
    GstElement *bin = gst_parse_bin_from_description(inside, TRUE, nullptr);
    gst_bin_add(self, bin);
    for (const char *side : {"sink", "src"}) {
        GstPad *pad = gst_element_get_static_pad(bin, side);
        if (!pad) continue;
        GstPadTemplate *form = gst_element_get_pad_template(GST_ELEMENT(self), side);
        gst_element_add_pad(GST_ELEMENT(self), gst_ghost_pad_new_from_template(side, pad, form));
        if (GST_PAD_IS_SRC(pad)) gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_BUFFER, first_frame, (gpointer)name, nullptr);
        gst_object_unref(pad);
    }
}

typedef GstBin Decoder;
typedef GstBinClass DecoderClass;
G_DEFINE_TYPE(Decoder, decoder, GST_TYPE_BIN)

static void decoder_class_init(DecoderClass *type) {
    describe(type, "Codec/Decoder/Video", "video/x-h264,stream-format=byte-stream,alignment=au;image/jpeg",
             NVMM("NV12"));
}

static void decoder_init(Decoder *self) {
    fill(self, "nvv4l2decoder", "avdec_h264 ! nvvidconv name=surface ! capsfilter caps=video/x-raw(memory:NVMM),format=NV12");
}

typedef GstBin Encoder;
typedef GstBinClass EncoderClass;
G_DEFINE_TYPE(Encoder, encoder, GST_TYPE_BIN)

static GstStateChangeReturn change_state(GstElement *self, GstStateChange change) {
    if (change == GST_STATE_CHANGE_NULL_TO_READY && std::ifstream(in_folder("no-encoder"))) return GST_STATE_CHANGE_FAILURE;
    return GST_ELEMENT_CLASS(encoder_parent_class)->change_state(self, change);
}

static void encoder_class_init(EncoderClass *type) {
    describe(type, "Codec/Encoder/Video", NVMM("{ I420, NV12 }"), "video/x-h264,stream-format=byte-stream,alignment=au");
    GST_ELEMENT_CLASS(type)->change_state = change_state;
    G_OBJECT_CLASS(type)->set_property = [](GObject *, guint, const GValue *, GParamSpec *) {};
    g_object_class_install_property(
        G_OBJECT_CLASS(type), 1, g_param_spec_uint("bitrate", "", "", 0, G_MAXUINT, 4000000, G_PARAM_WRITABLE));
}

static void encoder_init(Encoder *self) {
    fill(self, "nvv4l2h264enc", "nvvidconv name=surface ! video/x-raw,format=I420 ! openh264enc bitrate=8000000");
}

typedef GstBin Camera;
typedef GstBinClass CameraClass;
G_DEFINE_TYPE(Camera, camera, GST_TYPE_BIN)

static GstStateChangeReturn open_or_close(GstElement *self, GstStateChange change) {
    if (change == GST_STATE_CHANGE_NULL_TO_READY) std::ofstream(in_folder("open"));
    if (change == GST_STATE_CHANGE_READY_TO_NULL) {
        while (std::ifstream(in_folder("camera-hangs"))) g_usleep(G_USEC_PER_SEC);
        std::ofstream(in_folder("closed"));
    }
    return GST_ELEMENT_CLASS(camera_parent_class)->change_state(self, change);
}

static void camera_class_init(CameraClass *type) {
    describe(type, "Source/Video", nullptr, NVMM("NV12"));
    GST_ELEMENT_CLASS(type)->change_state = open_or_close;
    G_OBJECT_CLASS(type)->set_property = [](GObject *, guint, const GValue *sensor, GParamSpec *) {
        report(("sensor " + std::to_string(g_value_get_int(sensor))).c_str());
    };
    g_object_class_install_property(
        G_OBJECT_CLASS(type), 1, g_param_spec_int("sensor-id", "", "", 0, 255, 0, G_PARAM_WRITABLE));
}

static void camera_init(Camera *self) {
    const std::string inside = std::string("videotestsrc is-live=true pattern=green") +
                               (std::ifstream(in_folder("camera-ends")) ? " num-buffers=1" : "") +
                               " ! video/x-raw,format=NV12,colorimetry=bt601 ! nvvidconv name=surface ! valve drop=" +
                               (std::ifstream(in_folder("camera-stalls")) ? "true" : "false");
    fill(self, "nvarguscamerasrc", inside.c_str());
}

static gboolean load(GstPlugin *plugin) {
    return gst_element_register(plugin, "nvarguscamerasrc", GST_RANK_NONE, camera_get_type()) &&
           gst_element_register(plugin, "nvv4l2decoder", GST_RANK_PRIMARY + 11, decoder_get_type()) &&
           gst_element_register(plugin, "nvv4l2h264enc", GST_RANK_PRIMARY + 1, encoder_get_type());
}

GST_PLUGIN_DEFINE(1, 14, nvvideo4linux2, "A stand-in", load, "1.14.0", "LGPL", PACKAGE, "none")

#endif
