/* Prints a deployed model's answer for a PPM picture. It compiles as C and as C++:
 *
 *     cc -I ~/.local/share/jrun/include example.c -o example
 *     ./example MODEL PICTURE.ppm [OPTIONS]
 *
 * The pixels are passed as OpenCV keeps them: BGR, in rows that may be padded. With a `cv::Mat image`, write
 *
 *     jrun_frame frame = {image.data, image.cols, image.rows, image.step, "bgr"};
 */
#include <jrun.h>

/* The picture in a binary PPM file. The caller frees its data. */
static jrun_frame read_picture(const char *path) {
  jrun_frame frame = {NULL, 0, 0, 0, "bgr"};
  FILE *file = fopen(path, "rb");
  if (file && fscanf(file, "P6 %5d %5d 255%*c", &frame.width, &frame.height) == 2 && frame.width > 0 && frame.height > 0) {
    frame.stride = ((size_t)frame.width * 3 + 63) / 64 * 64;
    unsigned char *pixels = (unsigned char *)calloc((size_t)frame.height, frame.stride);
    for (int y = 0; pixels && y < frame.height; y++) {
      for (int x = 0; x < frame.width; x++) {
        for (int channel = 2; channel >= 0; channel--) pixels[y * frame.stride + 3 * x + channel] = (unsigned char)fgetc(file);
      }
    }
    frame.data = pixels;
  }
  if (file) fclose(file);
  return frame;
}

/* Prints an answer, `indent` columns in. The answers of a pipeline's stages go further in. */
static void print_answer(const jrun_answer *answer, int indent) {
  if (answer->stage) {
    printf("%*s%s:\n", indent, "", answer->stage);
    indent += 2;
  }
  for (size_t at = 0; at < answer->class_count; at++) {
    printf("%*s%s %.3f\n", indent, "", answer->classes[at].label, answer->classes[at].score);
  }
  for (size_t at = 0; at < answer->detection_count; at++) {
    const jrun_detection *one = &answer->detections[at];
    const float *box = one->box;
    printf("%*s%s %.3f at %.0f %.0f %.0f %.0f\n", indent, "", one->label, one->score, box[0], box[1], box[2], box[3]);
    for (size_t later = 0; later < one->stage_count; later++) print_answer(&one->stages[later], indent + 2);
  }
  if (answer->mask.data && strcmp(answer->mask.type, "u1") == 0) {
    printf("%*sthe top left pixel is class %d\n", indent, "", *(const uint8_t *)answer->mask.data);
  }
  if (answer->depth.data) printf("%*sthe top left pixel has depth %g\n", indent, "", *(const float *)answer->depth.data);
  if (answer->embedding.data) printf("%*sthe embedding has %zu numbers\n", indent, "", answer->embedding.shape[0]);
  if (answer->text) printf("%*s\"%s\" %.3f\n", indent, "", answer->text, answer->score);
  if (answer->keypoint_count > 0) {
    const float *first = answer->keypoints;
    printf("%*s%zu points, the first at %.0f %.0f\n", indent, "", answer->keypoint_count, first[0], first[1]);
  }
  for (size_t at = 0; at < answer->stage_count; at++) print_answer(&answer->stages[at], indent);
}

int main(int count, char **words) {
  if (count < 3) {
    fprintf(stderr, "usage: example MODEL PICTURE.ppm [OPTIONS]\n");
    return 2;
  }
  jrun_error error;
  const jrun_frame frame = read_picture(words[2]);
  jrun_session *session = jrun_open(words[1], NULL, &error);
  jrun_answer *answer = session ? jrun_predict(session, &frame, words[3], &error) : NULL;
  jrun_close(session);
  free((void *)frame.data);
  if (!answer) {
    fprintf(stderr, "error: %s\n", error.message);
    return 1;
  }
  if (answer->warning) fprintf(stderr, "warning: %s\n", answer->warning);
  printf("%s, release %d\n", answer->task, (int)answer->release);
  print_answer(answer, 0);
  jrun_free(answer);
  return 0;
}
