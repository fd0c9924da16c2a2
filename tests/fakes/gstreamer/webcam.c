/* A USB webcam for the real v4l2src, as a preloaded library. It answers Video4Linux's calls on /dev/full with a
 * common camera's modes. An uncompressed frame is all zeros, and a Motion JPEG one is the file that WEBCAM_JPEG names. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static const unsigned FORMATS[] = {V4L2_PIX_FMT_YUYV, V4L2_PIX_FMT_MJPEG};
/* Each mode's size, and its rate in each format. */
static const struct { unsigned width, height, rates[2]; } MODES[] = {
    {640, 480, {30, 30}}, {1280, 720, {10, 30}}, {1920, 1080, {5, 30}}, {2304, 1536, {2, 15}}};
enum { MODE_COUNT = sizeof MODES / sizeof *MODES };

static struct v4l2_pix_format current = {.width = 640, .height = 480, .pixelformat = V4L2_PIX_FMT_YUYV};
/* The buffers that wait to be filled, as a ring, and how many have been queued and taken. */
enum { BUFFERS = 4 };
static unsigned ring[BUFFERS], queued, taken;

static int is_camera(int file) {
  struct stat status;
  return fstat(file, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 7);
}

static unsigned mode_of(unsigned width) {
  unsigned mode = 0;
  while (mode + 1 < MODE_COUNT && MODES[mode].width < width) mode++;
  return mode;
}

static struct v4l2_fract interval(unsigned width, unsigned format) {
  return (struct v4l2_fract){1, MODES[mode_of(width)].rates[format == V4L2_PIX_FMT_MJPEG]};
}

/* Makes `format` the nearest one that the camera has. */
static void adjust(struct v4l2_pix_format *format) {
  const unsigned mode = mode_of(format->width), width = MODES[mode].width, height = MODES[mode].height;
  const int is_jpeg = format->pixelformat == V4L2_PIX_FMT_MJPEG;
  *format = (struct v4l2_pix_format){.width = width, .height = height, .pixelformat = FORMATS[is_jpeg],
                                     .field = V4L2_FIELD_NONE, .bytesperline = is_jpeg ? 0 : 2 * width,
                                     .sizeimage = 2 * width * height, .colorspace = V4L2_COLORSPACE_SRGB};
}

/* Gives 0, or the number of an error. */
static int answer(unsigned request, void *data) {
  switch (request) {
  case VIDIOC_QUERYCAP:
    *(struct v4l2_capability *)data = (struct v4l2_capability){
        .driver = "uvcvideo", .card = "webcam", .capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING};
    return 0;
  case VIDIOC_ENUMINPUT:
    ((struct v4l2_input *)data)->type = V4L2_INPUT_TYPE_CAMERA;
    return ((struct v4l2_input *)data)->index ? EINVAL : 0;
  case VIDIOC_ENUM_FMT: {
    struct v4l2_fmtdesc *format = data;
    if (format->index > 1) return EINVAL;
    format->pixelformat = FORMATS[format->index];
    return 0;
  }
  case VIDIOC_ENUM_FRAMESIZES: {
    struct v4l2_frmsizeenum *size = data;
    if (size->index >= MODE_COUNT) return EINVAL;
    size->type = V4L2_FRMSIZE_TYPE_DISCRETE;
    size->discrete = (struct v4l2_frmsize_discrete){MODES[size->index].width, MODES[size->index].height};
    return 0;
  }
  case VIDIOC_ENUM_FRAMEINTERVALS: {
    struct v4l2_frmivalenum *rate = data;
    rate->type = V4L2_FRMIVAL_TYPE_DISCRETE;
    rate->discrete = interval(rate->width, rate->pixel_format);
    return rate->index ? EINVAL : 0;
  }
  case VIDIOC_G_FMT:
    ((struct v4l2_format *)data)->fmt.pix = current;
    /* fall through */
  case VIDIOC_TRY_FMT:
  case VIDIOC_S_FMT:
    adjust(&((struct v4l2_format *)data)->fmt.pix);
    if (request == VIDIOC_S_FMT) current = ((struct v4l2_format *)data)->fmt.pix;
    return 0;
  case VIDIOC_G_PARM:
  case VIDIOC_S_PARM:
    ((struct v4l2_streamparm *)data)->parm.capture = (struct v4l2_captureparm){
        .capability = V4L2_CAP_TIMEPERFRAME, .timeperframe = interval(current.width, current.pixelformat)};
    return 0;
  case VIDIOC_REQBUFS: {
    struct v4l2_requestbuffers *buffers = data;
    if (buffers->count) buffers->count = BUFFERS;
    return buffers->memory == V4L2_MEMORY_MMAP ? 0 : EINVAL;
  }
  case VIDIOC_QBUF:
    ring[queued++ % BUFFERS] = ((struct v4l2_buffer *)data)->index;
    return 0;
  case VIDIOC_DQBUF:
    if (taken == queued) return EAGAIN;
    usleep(30000);
    ((struct v4l2_buffer *)data)->sequence = taken;
    ((struct v4l2_buffer *)data)->index = ring[taken++ % BUFFERS];
    /* fall through */
  case VIDIOC_QUERYBUF:
    ((struct v4l2_buffer *)data)->length = ((struct v4l2_buffer *)data)->bytesused = current.sizeimage;
    ((struct v4l2_buffer *)data)->field = V4L2_FIELD_NONE;
    return 0;
  case VIDIOC_STREAMON:
  case VIDIOC_STREAMOFF:
    return 0;
  case VIDIOC_QUERYCTRL:
    return EINVAL;
  default:
    return ENOTTY;
  }
}

int ioctl(int file, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *data = va_arg(arguments, void *);
  va_end(arguments);
  if (!is_camera(file)) return (int)syscall(SYS_ioctl, file, request, data);
  errno = answer((unsigned)request, data);
  return errno ? -1 : 0;
}

void *mmap(void *address, size_t length, int rights, int flags, int file, off_t offset) {
  if (!is_camera(file)) return (void *)syscall(SYS_mmap, address, length, rights, flags, file, offset);
  void *buffer = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (current.pixelformat == V4L2_PIX_FMT_MJPEG) {
    const int picture = open(getenv("WEBCAM_JPEG"), O_RDONLY);
    if (read(picture, buffer, length) <= 0) abort();
    close(picture);
  }
  return buffer;
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
