/* Runs the models that `jdeploy push` put on this board, from C or C++. This header is all there is:
 *
 *     cc -I ~/.local/share/jrun/include program.c
 *
 * The model is loaded once for all programs, in a runner (a background `jrun`) that starts on demand. Each function
 * that can fail returns NULL or 0, and fills `error` unless that is NULL. You own each session and each
 * answer until you close or free it. An answer owns all that it points to, and outlives its session.
 * One thread at a time may use a session. After `fork`, it connects anew by itself.
 *
 * With `-std=c99` or `-std=c11`, include this header before any other.
 */
#ifndef JRUN_H
#define JRUN_H

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define JRUN_MAX_RANK 8

typedef struct {
  char kind[16];      /* such as "input", "unavailable" or "failed" */
  char message[2048]; /* what failed; a line that starts with "hint: " says what to try */
} jrun_error;

/* The options of jrun_open. A field that is zero takes its default. */
typedef struct {
  const char *store;    /* default: JRUN_HOME, or else ~/.local/share/jrun */
  double timeout;       /* seconds for each call; default 30 */
  double start_timeout; /* seconds more for starting the runner; default 300; below 0, none is started */
} jrun_options;

typedef struct {
  const void *data;
  int width, height;
  size_t stride;      /* bytes from one row to the next, as cv::Mat::step; 0 if rows are not padded */
  const char *format; /* rgb, bgr, rgba, bgra, gray, gray16, rgb16, grayf32, rgbf32, nv12, uyvy or yuyv */
} jrun_frame;

/* Numbers, row by row with no padding. `data` is NULL where an answer has no such array. */
typedef struct {
  const void *data;
  char type[4]; /* NumPy's code: "u1", "u2", "i4", "i8", "f4" and so on */
  int rank;
  size_t shape[JRUN_MAX_RANK];
} jrun_array;

/* A classifier's class with its probability, or a mask's class with its share of the picture. */
typedef struct {
  int id;
  const char *label;
  float score;
} jrun_class;

typedef struct jrun_answer jrun_answer;

typedef struct {
  int id;
  const char *label;
  float score;
  float box[4];           /* left, top, right and bottom, in the picture's pixels */
  int64_t track;          /* -1 unless the option `track=1` is given and the object has one */
  const float *oriented;  /* centre x and y, width, height and radians; or NULL */
  const float *keypoints; /* x, y and score for each; or NULL */
  size_t keypoint_count;
  const int64_t *runs;    /* its mask: the start and end of each run of pixels, counted as x * height + y */
  size_t run_count;
  const jrun_answer *stages; /* in a pipeline, the answers of the later stages that ran on this object */
  size_t stage_count;
} jrun_detection;

/* What a model, a pipeline or one of its stages made of a frame. The fields of other tasks are zero.
 * An empty list is NULL. */
struct jrun_answer {
  const char *task; /* "classify", "segment", "detect", "depth", "embed", "text", "points", "raw" or "pipeline" */
  int64_t release;
  const char *json;    /* the answer as `jrun --json` prints it; NULL for a stage of a pipeline */
  const char *warning; /* why an earlier release answers in place of the live one; or NULL */
  jrun_class *classes; /* a classifier's classes, likeliest first; or a mask's, commonest first */
  size_t class_count;
  jrun_detection *detections;
  size_t detection_count;
  jrun_array mask;      /* height x width class IDs: "u1", or "u2" for more than 256 classes */
  jrun_array depth;     /* height x width, "f4" */
  jrun_array embedding; /* "f4" */
  jrun_array overlay;   /* height x width x 3, "u1" in RGB, with the option `overlay=1` */
  jrun_array *outputs;  /* raw tensors, in the model's order */
  size_t output_count;
  const char *text;       /* the line that a text model has read, in UTF-8 */
  float score;            /* the mean probability of the characters in `text` */
  const float *keypoints; /* a landmark model's x, y and score for each point */
  size_t keypoint_count;
  const jrun_answer *stages; /* the answers of a pipeline's whole-frame stages */
  size_t stage_count;
  const char *stage; /* the name of the stage that gave this answer; or NULL */
  int64_t votes;     /* for the class or text of a tracked object, the frames that gave this answer */
  int settled;       /* whether this answer leads the others clearly in `votes` */
  jrun_array frame;  /* from jrun_next: the frame, height x width x 3 of "u1" */
  int64_t number;    /* the frame's place in the source, from 0 */
  int64_t dropped;   /* how many frames were dropped before it */
  double time;       /* Unix seconds for a camera, and seconds from the start for a file */
};

typedef struct jrun_session jrun_session;

/* Opens the deployed model of this name. `options` may be NULL. */
static inline jrun_session *jrun_open(const char *model, const jrun_options *options, jrun_error *error);
/* The answer for a frame. `query` is NULL, or options as in "threshold=0.5&track=1&overlay=1". */
static inline jrun_answer *jrun_predict(jrun_session *session, const jrun_frame *frame, const char *query,
                                        jrun_error *error);
/* A stereo model's answer for two frames of one size, stride and format. */
static inline jrun_answer *jrun_predict_pair(jrun_session *session, const jrun_frame *left, const jrun_frame *right,
                                             const char *query, jrun_error *error);
/* The next frame of `source` with its answer. `source` is a video's path, /dev/videoN, csi://N, rtsp://... or
 * gst:PIPELINE; or the number of one of the running service's sources, such as "0". A session reads one source at a
 * time, and waits for as long as a camera is away. The frame is RGB, or BGR with the option `format=bgr`.
 * At a video's end it returns NULL, with the kind "end" in `error`. */
static inline jrun_answer *jrun_next(jrun_session *session, const char *source, const char *query, jrun_error *error);
/* Forgets the session's tracks, votes and recurrent state. Returns 1 on success. */
static inline int jrun_reset(jrun_session *session, jrun_error *error);
/* The answer of the stage `name` for a whole frame or for one object; NULL if that stage did not run on it.
 * The pipeline's answer owns the result, so do not free the result. */
static inline const jrun_answer *jrun_stage(const jrun_answer *answer, const char *name);
static inline const jrun_answer *jrun_later_stage(const jrun_detection *detection, const char *name);
/* The network's outputs for an array for each of its inputs, with no preprocessing. */
static inline jrun_answer *jrun_infer(jrun_session *session, const jrun_array *inputs, size_t count,
                                      jrun_error *error);
/* Free an answer, and close a session. Both accept NULL. */
static inline void jrun_free(jrun_answer *answer);
static inline void jrun_close(jrun_session *session);

/* The rest of this header is private. It implements the protocol in docs/protocol.md. */

extern char **environ;

struct jrun_session {
  char store[2048], model[256];
  double timeout, start_timeout, deadline;
  pid_t pid;
  int socket, timed_out;
  unsigned char *memory;
  size_t size;
  char source[6400]; /* the source of jrun_next, percent-encoded */
  int64_t next_frame;
  char reply[1 << 17];
};

/* JRUN_UNSENT_: no runner took the request. JRUN_LOST_: the runner ended before it replied. */
typedef enum { JRUN_OK_, JRUN_FAILED_, JRUN_UNSENT_, JRUN_LOST_ } jrun_status_;

/* A piece of a request's input, which is copied into the shared memory. */
typedef struct {
  const void *data;
  size_t size;
} jrun_part_;

/* Fills `error`, unless it is NULL, with `kind` and a printf-style message. Returns JRUN_FAILED_. */
__attribute__((format(printf, 3, 4))) static inline jrun_status_ jrun_fail_(jrun_error *error, const char *kind,
                                                                            const char *format, ...) {
  if (error) {
    va_list values;
    va_start(values, format);
    snprintf(error->kind, sizeof error->kind, "%.15s", kind);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
  }
  return JRUN_FAILED_;
}

/* The monotonic clock, in seconds. */
static inline double jrun_now_(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Waits until `descriptor` can be read. Returns 1 if it can, and 0 once `deadline` has passed. */
static inline int jrun_wait_(int descriptor, double deadline) {
  for (double left; (left = deadline - jrun_now_()) > 0;) {
    struct pollfd wanted = {descriptor, POLLIN, 0};
    if (poll(&wanted, 1, left > 60 ? 60000 : 1 + (int)(1e3 * left)) > 0) return 1;
  }
  return 0;
}

/* Closes the socket and unmaps the shared memory. The next call connects again. */
static inline void jrun_disconnect_(jrun_session *session) {
  if (session->socket >= 0) close(session->socket);
  if (session->memory) munmap(session->memory, session->size);
  session->socket = -1;
  session->memory = NULL;
  session->size = 0;
}

/* Executes the command `words` with the environment `variables`, and with stderr sent to `complaints`.
 * It is called after `fork`, so it allocates nothing. */
static inline void jrun_become_(char **words, char **variables, int complaints) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  dup2(complaints, 2);
  /* The runner outlives this program, and must not keep its camera open. */
  for (int descriptor = 3; descriptor < 65536; descriptor++) close(descriptor);
  execve(words[0], words, variables);
  _exit(127);
}

/* Runs `jrun listen`, which starts a runner unless one answers already, and waits for it. */
static inline jrun_status_ jrun_start_(jrun_session *session, jrun_error *error) {
  char program[2100], home[2100], model[300], listen[] = "listen", text[1900];
  char *words[] = {program, listen, model, NULL};
  size_t count = 0, kept = 0, length = 0;
  int ends[2], status = 0, ended = 0;
  snprintf(program, sizeof program, "%s/bin/jrun", session->store);
  snprintf(home, sizeof home, "JRUN_HOME=%s", session->store);
  snprintf(model, sizeof model, "--model=%s", session->model);
  while (environ && environ[count]) count++;
  char **variables = (char **)calloc(count + 2, sizeof *variables);
  if (!variables || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    free(variables);
    return jrun_fail_(error, "failed", "cannot start the runner: %s", strerror(errno));
  }
  for (size_t at = 0; at < count; at++) {
    if (strncmp(environ[at], "JRUN_HOME=", 10) != 0) variables[kept++] = environ[at];
  }
  variables[kept] = home;
  const pid_t child = fork();
  if (child == 0) jrun_become_(words, variables, ends[1]);
  close(ends[1]);
  free(variables);
  const double deadline = jrun_now_() + session->start_timeout;
  while (child > 0 && !ended && jrun_wait_(ends[0], deadline)) {
    const ssize_t more = read(ends[0], text + length, sizeof text - 1 - length);
    if (more > 0) length += (size_t)more;
    ended = more == 0 || (more < 0 && errno != EINTR);
  }
  text[length] = 0;
  close(ends[0]);
  if (child < 0) return jrun_fail_(error, "failed", "cannot start the runner: there are too many processes");
  if (!ended) kill(child, SIGKILL);
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  session->deadline = jrun_now_() + session->timeout;
  if (!ended) {
    return jrun_fail_(error, "unavailable", "`%s` did not load in time\nhint: it goes on loading, so try again",
                      session->model);
  }
  /* Status 2 means wrong usage, so this `jrun` has no `listen` command. */
  if (WIFEXITED(status) && WEXITSTATUS(status) == 2) {
    return jrun_fail_(error, "unsupported", "the board's runner is older than this header\nhint: push the model again");
  }
  if (strncmp(text, "error: ", 7) == 0) return jrun_fail_(error, "unavailable", "%s", text + 7);
  if (status == 0) return JRUN_OK_;
  return jrun_fail_(error, "unavailable", "cannot start `%s`\nhint: deploy a model with `jdeploy push`", program);
}

/* Sends a request, and leaves its reply in the session. */
static inline jrun_status_ jrun_exchange_(jrun_session *session, const char *request, jrun_error *error) {
  union {
    size_t alignment;
    char bytes[CMSG_SPACE(sizeof(int))];
  } control;
  struct iovec room = {session->reply, sizeof session->reply - 1};
  struct msghdr message;
  memset(&message, 0, sizeof message);
  message.msg_iov = &room;
  message.msg_iovlen = 1;
  message.msg_control = &control;
  message.msg_controllen = sizeof control;
  if (send(session->socket, request, strlen(request), MSG_NOSIGNAL) < 0) return JRUN_UNSENT_;
  if (!jrun_wait_(session->socket, session->deadline)) {
    /* The reply may still come, and must not be taken for the next call's. */
    jrun_disconnect_(session);
    session->timed_out = 1;
    return jrun_fail_(error, "unavailable",
                      "the runner did not answer in time\nhint: if the model is only slow, raise `timeout`");
  }
  const ssize_t length = recvmsg(session->socket, &message, MSG_CMSG_CLOEXEC);
  if (length <= 0) return JRUN_LOST_;
  session->reply[length] = 0;
  const struct cmsghdr *extra = CMSG_FIRSTHDR(&message);
  if (extra) {
    int descriptor;
    struct stat file;
    memcpy(&descriptor, CMSG_DATA(extra), sizeof descriptor);
    void *memory = fstat(descriptor, &file) != 0
                       ? MAP_FAILED
                       : mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (memory != MAP_FAILED) {
      if (session->memory) munmap(session->memory, session->size);
      session->memory = (unsigned char *)memory;
      session->size = (size_t)file.st_size;
    } else {
      message.msg_flags |= MSG_CTRUNC;
    }
  }
  if (message.msg_flags & MSG_CTRUNC) {
    jrun_disconnect_(session);
    return jrun_fail_(error, "out_of_memory", "cannot map the shared memory: memory or descriptors have run out");
  }
  char *rest = strchr(session->reply, '\n');
  if (strncmp(session->reply, "error ", 6) != 0 || !rest) return JRUN_OK_;
  *rest = 0;
  return jrun_fail_(error, session->reply + 6, "%.2000s", rest + 1);
}

/* Connects to the socket in the folder `path`. */
static inline jrun_status_ jrun_connect_in_(jrun_session *session, const char *path, jrun_error *error) {
  struct sockaddr_un address;
  const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0 && errno == EACCES) {
    return jrun_fail_(error, "unavailable", "this user may not use `%s`\nhint: run as the user who pushed the model",
                      session->model);
  }
  if (folder < 0) return JRUN_UNSENT_;
  /* A socket's path is limited to about 100 bytes, so the address goes through /proc/self/fd. */
  memset(&address, 0, sizeof address);
  address.sun_family = AF_UNIX;
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", folder);
  session->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const int failed = connect(session->socket, (struct sockaddr *)&address, sizeof address);
  close(folder);
  if (!failed) return JRUN_OK_;
  close(session->socket);
  session->socket = -1;
  return JRUN_UNSENT_;
}

/* Connects to the model's runner. Returns JRUN_UNSENT_ if none answers. */
static inline jrun_status_ jrun_connect_(jrun_session *session, jrun_error *error) {
  char path[2400];
  struct stat store;
  snprintf(path, sizeof path, "%s/run/%s", session->store, session->model);
  jrun_status_ status = jrun_connect_in_(session, path, error);
  if (status == JRUN_UNSENT_ && stat(session->store, &store) == 0) {
    /* The runner of a read-only store listens in the user's runtime folder. */
    snprintf(path, sizeof path, "/run/user/%u/jrun/%ju-%ju/%s", (unsigned)getuid(), (uintmax_t)store.st_dev,
             (uintmax_t)store.st_ino, session->model);
    status = jrun_connect_in_(session, path, error);
  }
  if (status != JRUN_OK_) return status;
  /* A harmless call makes sure that the runner has accepted the connection, and is not exiting. */
  status = jrun_exchange_(session, "version=1&call=describe", error);
  return status == JRUN_LOST_ ? JRUN_UNSENT_ : status;
}

/* Puts `parts` into the shared memory, and sends `fields` with the size of the parts, if there are any. */
static inline jrun_status_ jrun_send_(jrun_session *session, const char *fields, const jrun_part_ *parts,
                                      size_t count, jrun_error *error) {
  char request[8192];
  size_t size = 0;
  for (size_t at = 0; at < count; at++) size += parts[at].size;
  if (size > session->size) {
    snprintf(request, sizeof request, "version=1&call=reserve&size=%zu", size);
    const jrun_status_ status = jrun_exchange_(session, request, error);
    if (status != JRUN_OK_) return status;
  }
  for (size_t at = 0, offset = 0; at < count; offset += parts[at++].size) {
    memcpy(session->memory + offset, parts[at].data, parts[at].size);
  }
  if (count > 0) snprintf(request, sizeof request, "%.8000s&version=1&size=%zu", fields, size);
  else snprintf(request, sizeof request, "%.8000s&version=1", fields);
  return jrun_exchange_(session, request, error);
}

/* Sends a request as jrun_send_ does, but first connects, and starts a runner, if need be.
 * With NULL for `fields`, it only connects. */
static inline jrun_status_ jrun_call_(jrun_session *session, const char *fields, const jrun_part_ *parts,
                                      size_t count, jrun_error *error) {
  if (session->pid != getpid()) jrun_disconnect_(session);
  session->pid = getpid();
  session->deadline = jrun_now_() + session->timeout;
  int must_start = session->timed_out;
  session->timed_out = 0;
  /* Try several times, since a runner may exit just as a client connects, for a new release or when idle. */
  for (int attempt = 0; attempt < 4; attempt++) {
    if (must_start && session->start_timeout > 0 && jrun_start_(session, error) != JRUN_OK_) return JRUN_FAILED_;
    must_start = session->socket < 0;
    jrun_status_ status = must_start ? jrun_connect_(session, error) : JRUN_OK_;
    if (status == JRUN_OK_ && fields) status = jrun_send_(session, fields, parts, count, error);
    if (status == JRUN_OK_ || status == JRUN_FAILED_) return status;
    jrun_disconnect_(session);
    /* A request that the runner may have begun is not repeated, except one for a source's next frame. */
    if (status == JRUN_LOST_ && fields && strncmp(fields, "call=next&", 10) != 0) {
      return jrun_fail_(error, "failed", "the runner ended during the call\nhint: the next call starts it again");
    }
  }
  return jrun_fail_(error, "unavailable",
                    "no runner answers for `%s`\nhint: start one outside any container, as with `jdeploy service start`",
                    session->model);
}

/* The array number `index` among those called `name` in `reply`; its `data` is NULL if there is none.
 * A reply lists each array on a line, as "NAME TYPE OFFSET BYTES SHAPE...". Offsets count from `base`. */
static inline jrun_array jrun_find_(const char *reply, const unsigned char *base, const char *name, size_t index) {
  jrun_array array;
  memset(&array, 0, sizeof array);
  const size_t length = strlen(name);
  for (const char *line = strchr(reply, '\n'); line; line = strchr(line + 1, '\n')) {
    if (strncmp(line + 1, name, length) != 0 || line[1 + length] != ' ' || index-- > 0) continue;
    char *rest;
    memcpy(array.type, line + length + 2, 2);
    array.data = base + strtoull(line + length + 5, &rest, 10);
    strtoull(rest, &rest, 10);
    while (*rest == ' ' && array.rank < JRUN_MAX_RANK) array.shape[array.rank++] = strtoull(rest, &rest, 10);
    break;
  }
  return array;
}

/* Fills the detections of `answer` from `reply`, or its classes if the reply has no boxes. */
static inline void jrun_read_objects_(jrun_answer *answer, const char *reply, const unsigned char *base) {
  const jrun_array ids = jrun_find_(reply, base, "ids", 0), points = jrun_find_(reply, base, "keypoints", 0);
  const jrun_array oriented = jrun_find_(reply, base, "oriented", 0);
  const char *label = (const char *)jrun_find_(reply, base, "labels", 0).data;
  const float *scores = (const float *)jrun_find_(reply, base, "scores", 0).data;
  const float *boxes = (const float *)jrun_find_(reply, base, "boxes", 0).data;
  const int64_t *tracks = (const int64_t *)jrun_find_(reply, base, "tracks", 0).data;
  const int64_t *run_counts = (const int64_t *)jrun_find_(reply, base, "run_counts", 0).data;
  const int64_t *runs = (const int64_t *)jrun_find_(reply, base, "runs", 0).data;
  for (size_t at = 0; at < ids.shape[0]; at++, label += strlen(label) + 1) {
    const jrun_class own = {(int)((const int64_t *)ids.data)[at], label, scores[at]};
    if (!boxes) {
      answer->classes[answer->class_count++] = own;
      continue;
    }
    jrun_detection *one = &answer->detections[answer->detection_count++];
    one->id = own.id;
    one->label = own.label;
    one->score = own.score;
    memcpy(one->box, boxes + 4 * at, sizeof one->box);
    one->track = tracks[at];
    one->oriented = oriented.shape[1] ? (const float *)oriented.data + 5 * at : NULL;
    one->keypoints = points.shape[1] ? (const float *)points.data + points.shape[1] * at : NULL;
    one->keypoint_count = points.shape[1] / 3;
    one->run_count = (size_t)run_counts[at];
    one->runs = one->run_count ? runs : NULL;
    runs += 2 * one->run_count;
  }
}

/* The number of arrays of this name in `reply`. */
static inline size_t jrun_count_(const char *reply, const unsigned char *base, const char *name) {
  size_t count = 0;
  while (jrun_find_(reply, base, name, count).data) count++;
  return count;
}

/* Returns the bytes needed for the structs that the answer in `reply` points to, those of its stages included.
 * Also raises `*end` to the offset at which the last of its arrays ends. */
static inline size_t jrun_measure_(const char *reply, const unsigned char *base, size_t *end) {
  for (const char *line = strchr(reply, '\n'); line; line = strchr(line + 1, '\n')) {
    size_t offset, length;
    if (sscanf(line, "%*s %*s %zu %zu", &offset, &length) == 2 && offset + length > *end) *end = offset + length;
  }
  size_t size = jrun_find_(reply, base, "ids", 0).shape[0] * (sizeof(jrun_class) + sizeof(jrun_detection));
  size += jrun_count_(reply, base, "output") * sizeof(jrun_array);
  const size_t stages = jrun_find_(reply, base, "stage_rows", 0).shape[0];
  const char *inner = (const char *)jrun_find_(reply, base, "stage_replies", 0).data;
  for (size_t at = 0; at < stages; at++, inner += strlen(inner) + 1) {
    size += sizeof(jrun_answer) + jrun_measure_(inner, base, end);
  }
  return size;
}

/* Allocates `size` bytes at `*room`, and moves `*room` past them. */
static inline void *jrun_take_(unsigned char **room, size_t size) {
  *room += size;
  return *room - size;
}

static inline void jrun_fill_(jrun_answer *answer, const char *reply, const unsigned char *base, unsigned char **room);

/* Gives the answer of each stage in `reply` to `answer`, or to the detection that the stage ran on. */
static inline void jrun_read_stages_(jrun_answer *answer, const char *reply, const unsigned char *base,
                                     unsigned char **room) {
  const jrun_array rows = jrun_find_(reply, base, "stage_rows", 0);
  const char *name = (const char *)jrun_find_(reply, base, "stages", 0).data;
  const char *inner = (const char *)jrun_find_(reply, base, "stage_replies", 0).data;
  jrun_answer *stages = (jrun_answer *)jrun_take_(room, rows.shape[0] * sizeof *stages);
  for (size_t at = 0; at < rows.shape[0]; at++, name += strlen(name) + 1, inner += strlen(inner) + 1) {
    stages[at].stage = name;
    stages[at].release = answer->release;
    jrun_fill_(&stages[at], inner, base, room);
    const int64_t row = ((const int64_t *)rows.data)[at];
    if (row < 0) {
      if (answer->stage_count++ == 0) answer->stages = &stages[at];
    } else if (answer->detections[row].stage_count++ == 0) {
      answer->detections[row].stages = &stages[at];
    }
  }
}

/* Fills `answer` from the arrays in `reply`. The structs that it points to are taken from `*room`, which is zeroed. */
static inline void jrun_fill_(jrun_answer *answer, const char *reply, const unsigned char *base, unsigned char **room) {
  const size_t objects = jrun_find_(reply, base, "ids", 0).shape[0];
  answer->output_count = jrun_count_(reply, base, "output");
  answer->classes = (jrun_class *)jrun_take_(room, objects * sizeof(jrun_class));
  answer->detections = (jrun_detection *)jrun_take_(room, objects * sizeof(jrun_detection));
  answer->outputs = (jrun_array *)jrun_take_(room, answer->output_count * sizeof(jrun_array));
  answer->task = (const char *)jrun_find_(reply, base, "task", 0).data;
  answer->json = (const char *)jrun_find_(reply, base, "json", 0).data;
  answer->warning = (const char *)jrun_find_(reply, base, "warning", 0).data;
  answer->mask = jrun_find_(reply, base, "mask", 0);
  answer->depth = jrun_find_(reply, base, "depth", 0);
  answer->embedding = jrun_find_(reply, base, "embedding", 0);
  answer->overlay = jrun_find_(reply, base, "overlay", 0);
  for (size_t at = 0; at < answer->output_count; at++) answer->outputs[at] = jrun_find_(reply, base, "output", at);
  answer->text = (const char *)jrun_find_(reply, base, "text", 0).data;
  if (answer->text) answer->score = *(const float *)jrun_find_(reply, base, "score", 0).data;
  if (strcmp(answer->task, "points") == 0) {
    const jrun_array points = jrun_find_(reply, base, "keypoints", 0);
    answer->keypoints = (const float *)points.data;
    answer->keypoint_count = points.shape[0];
  }
  const int64_t *tally = (const int64_t *)jrun_find_(reply, base, "tally", 0).data;
  if (tally) {
    answer->votes = tally[0];
    answer->settled = tally[1] != 0;
  }
  jrun_read_objects_(answer, reply, base);
  if (answer->class_count == 0) answer->classes = NULL;
  if (answer->detection_count == 0) answer->detections = NULL;
  if (answer->output_count == 0) answer->outputs = NULL;
  jrun_read_stages_(answer, reply, base, room);
}

/* Copies the session's last reply into a new answer. One block holds its structs and then its arrays. */
static inline jrun_answer *jrun_read_(const jrun_session *session, jrun_error *error) {
  size_t size = 0;
  const size_t head = sizeof(jrun_answer) + jrun_measure_(session->reply, session->memory, &size);
  jrun_answer *answer = (jrun_answer *)malloc(head + size);
  if (!answer) {
    jrun_fail_(error, "out_of_memory", "there is no memory for the answer");
    return NULL;
  }
  memset(answer, 0, head);
  const unsigned char *base = (unsigned char *)memcpy((unsigned char *)answer + head, session->memory, size);
  unsigned char *room = (unsigned char *)(answer + 1);
  answer->release = *(const int64_t *)jrun_find_(session->reply, base, "release", 0).data;
  jrun_fill_(answer, session->reply, base, &room);
  answer->frame = jrun_find_(session->reply, base, "frame", 0);
  const int64_t *place = (const int64_t *)jrun_find_(session->reply, base, "place", 0).data;
  if (place) {
    answer->number = place[0];
    answer->dropped = place[1];
    answer->time = (double)place[2] / 1e6;
  }
  return answer;
}

static inline jrun_session *jrun_open(const char *model, const jrun_options *options, jrun_error *error) {
  const char *store = options && options->store ? options->store : getenv("JRUN_HOME"), *home = getenv("HOME");
  if (!model || !*model || *model == '.' || strchr(model, '/') || strlen(model) > 200) {
    jrun_fail_(error, "input", "that is no model's name\nhint: `jrun list` shows the deployed models");
    return NULL;
  }
  jrun_session *session = (jrun_session *)calloc(1, sizeof *session);
  if (!session) {
    jrun_fail_(error, "out_of_memory", "there is no memory for the session");
    return NULL;
  }
  if (store && *store) snprintf(session->store, sizeof session->store, "%s", store);
  else snprintf(session->store, sizeof session->store, "%s/.local/share/jrun", home ? home : "");
  snprintf(session->model, sizeof session->model, "%s", model);
  const char *usual = getenv("JRUN_START_TIMEOUT");
  session->socket = -1;
  session->timeout = options && options->timeout > 0 ? options->timeout : 30;
  session->start_timeout = usual && *usual ? atoi(usual) : 300;
  if (options && (options->start_timeout > 0 || options->start_timeout < 0)) session->start_timeout = options->start_timeout;
  if (jrun_call_(session, NULL, NULL, 0, error) == JRUN_OK_) return session;
  jrun_close(session);
  return NULL;
}

/* The answer for one frame, or with a `count` of 2 for a stereo pair. */
static inline jrun_answer *jrun_predict_frames_(jrun_session *session, const jrun_frame *const *frames, size_t count,
                                                const char *query, jrun_error *error) {
  static const struct {
    const char *format;
    size_t bytes;
  } known[] = {{"rgb", 3},   {"bgr", 3},     {"rgba", 4},    {"bgra", 4}, {"gray", 1}, {"gray16", 2},
               {"rgb16", 6}, {"grayf32", 4}, {"rgbf32", 12}, {"nv12", 1}, {"uyvy", 2}, {"yuyv", 2}};
  for (size_t at = 0; at < count; at++) {
    const jrun_frame *one = frames[at];
    if (session && one && one->data && one->format && one->width > 0 && one->height > 0) continue;
    jrun_fail_(error, "input", "the session or the frame is empty\nhint: see whether the camera gave a frame");
    return NULL;
  }
  const jrun_frame *frame = frames[0];
  const jrun_frame *last = frames[count - 1];
  size_t row = 0;
  for (size_t at = 0; at < sizeof known / sizeof *known; at++) {
    if (strcmp(frame->format, known[at].format) == 0) row = known[at].bytes * (size_t)frame->width;
  }
  const size_t stride = frame->stride ? frame->stride : row, height = (size_t)frame->height;
  if (last->width != frame->width || last->height != frame->height || strcmp(last->format, frame->format) != 0 ||
      (last->stride ? last->stride : row) != stride) {
    jrun_fail_(error, "input", "the two frames differ\nhint: a stereo pair has one size, one stride and one format");
    return NULL;
  }
  const size_t rows = strcmp(frame->format, "nv12") == 0 ? height + (height + 1) / 2 : height;
  /* For an unknown format or a bad stride no pixels are read, and the runner's reply says what is wrong. */
  const int is_sound = row > 0 && stride >= row && stride < (size_t)1 << 30;
  const size_t size = is_sound ? stride * (rows - 1) + row : 0;
  const jrun_part_ pixels[] = {{frame->data, size}, {last->data, size}};
  char fields[8000];
  if (snprintf(fields, sizeof fields, "%s&call=predict&format=%.32s&width=%d&height=%d&stride=%zu%s", query ? query : "",
               frame->format, frame->width, frame->height, stride, count == 2 ? "&pair=1" : "") >= (int)sizeof fields) {
    jrun_fail_(error, "input", "the options are too long");
    return NULL;
  }
  return jrun_call_(session, fields, pixels, count, error) == JRUN_OK_ ? jrun_read_(session, error) : NULL;
}

static inline jrun_answer *jrun_predict(jrun_session *session, const jrun_frame *frame, const char *query,
                                        jrun_error *error) {
  return jrun_predict_frames_(session, &frame, 1, query, error);
}

static inline jrun_answer *jrun_predict_pair(jrun_session *session, const jrun_frame *left, const jrun_frame *right,
                                             const char *query, jrun_error *error) {
  const jrun_frame *const frames[] = {left, right};
  return jrun_predict_frames_(session, frames, 2, query, error);
}

static inline jrun_answer *jrun_next(jrun_session *session, const char *source, const char *query, jrun_error *error) {
  char path[4096], encoded[sizeof session->source], fields[8000];
  if (!session || !source || !*source) {
    jrun_fail_(error, "input", "the session or the source is empty");
    return NULL;
  }
  /* A file's path must be absolute, since the runner has another working folder. */
  const int is_number = !source[strspn(source, "0123456789")];
  if (!is_number && strncmp(source, "/dev/", 5) != 0 && realpath(source, path)) source = path;
  size_t length = 0;
  for (; *source && length + 4 <= sizeof encoded; source++) {
    length += (size_t)sprintf(encoded + length, "%%%02X", (unsigned char)*source);
  }
  if (strcmp(encoded, session->source) != 0) session->next_frame = 0;
  strcpy(session->source, encoded);
  if (*source || snprintf(fields, sizeof fields, "call=next&%s&source=%s&from=%jd", query ? query : "", encoded,
                          (intmax_t)session->next_frame) >= (int)sizeof fields) {
    jrun_fail_(error, "input", "the source or the options are too long");
    return NULL;
  }
  const double timeout = session->timeout;
  session->timeout = 1e9;
  jrun_answer *answer = jrun_call_(session, fields, NULL, 0, error) == JRUN_OK_ ? jrun_read_(session, error) : NULL;
  session->timeout = timeout;
  if (answer && answer->frame.data) {
    session->next_frame = answer->number + 1;
    return answer;
  }
  if (answer) jrun_fail_(error, "end", "the source has ended");
  session->next_frame = 0;
  free(answer);
  return NULL;
}

static inline int jrun_reset(jrun_session *session, jrun_error *error) {
  jrun_error cause;
  if (!session) {
    jrun_fail_(error, "input", "the session is empty");
    return 0;
  }
  if (jrun_call_(session, "call=reset", NULL, 0, &cause) == JRUN_OK_) return 1;
  if (strcmp(cause.kind, "input") == 0) {
    /* A runner of version 0.2 lacks the call, and forgets a connection's tracks when it ends. */
    jrun_disconnect_(session);
    return 1;
  }
  if (error) *error = cause;
  return 0;
}

/* The answer of the stage `name` among the `count` answers in `stages`; NULL if there is none. */
static inline const jrun_answer *jrun_named_(const jrun_answer *stages, size_t count, const char *name) {
  for (size_t at = 0; name && at < count; at++) {
    if (strcmp(stages[at].stage, name) == 0) return &stages[at];
  }
  return NULL;
}

static inline const jrun_answer *jrun_stage(const jrun_answer *answer, const char *name) {
  return answer ? jrun_named_(answer->stages, answer->stage_count, name) : NULL;
}

static inline const jrun_answer *jrun_later_stage(const jrun_detection *detection, const char *name) {
  return detection ? jrun_named_(detection->stages, detection->stage_count, name) : NULL;
}

static inline jrun_answer *jrun_infer(jrun_session *session, const jrun_array *inputs, size_t count,
                                      jrun_error *error) {
  enum { MOST = 64, HEADER = 256 };
  char headers[MOST][HEADER];
  jrun_part_ parts[2 * MOST];
  int is_sound = session && inputs && count > 0 && count <= MOST;
  for (size_t at = 0; is_sound && at < count; at++) {
    const jrun_array *input = &inputs[at];
    size_t size = (size_t)(input->type[1] - '0');
    is_sound = input->data && input->rank >= 0 && input->rank <= JRUN_MAX_RANK && size >= 1 && size <= 8;
    /* Each input is sent as a .npy file: 8 magic bytes, the header's length in 2 bytes, the header, the data. */
    char *header = headers[at];
    int end = 10 + sprintf(header + 10, "{'descr': '<%.2s', 'fortran_order': False, 'shape': (", input->type);
    for (int axis = 0; is_sound && axis < input->rank; axis++) {
      end += sprintf(header + end, "%zu,", input->shape[axis]);
      is_sound = !__builtin_mul_overflow(size, input->shape[axis], &size) && size <= (size_t)1 << 30;
    }
    end += sprintf(header + end, ")}");
    memcpy(header, "\x93NUMPY\1\0", 8);
    header[8] = (char)(end - 10);
    header[9] = 0;
    const jrun_part_ head = {header, (size_t)end}, body = {input->data, size};
    parts[2 * at] = head;
    parts[2 * at + 1] = body;
  }
  if (!is_sound) {
    jrun_fail_(error, "input", "the session or an input is empty or too large\nhint: give each its data, type and shape");
    return NULL;
  }
  return jrun_call_(session, "call=infer", parts, 2 * count, error) == JRUN_OK_ ? jrun_read_(session, error) : NULL;
}

static inline void jrun_free(jrun_answer *answer) { free(answer); }

static inline void jrun_close(jrun_session *session) {
  if (session) jrun_disconnect_(session);
  free(session);
}

#endif
