/* Prints every field of a model's answer as JSON: for a PPM picture, or with no picture for two 3x5 tensors.
 *
 * usage: dump MODEL [PICTURE.ppm]
 */
#define main example_main
#include "../../../clients/c/example.c"
#undef main

#include <assert.h>

static void print_floats(const float *numbers, size_t count) {
  for (size_t at = 0; numbers && at < count; at++) printf(",%.9g", numbers[at]);
}

static void print_array(const jrun_array *array, const char **comma) {
  if (!array->data) return;
  size_t count = 1;
  printf("%s{\"shape\":[", *comma);
  for (int axis = 0; axis < array->rank; count *= array->shape[axis++]) printf(axis ? ",%zu" : "%zu", array->shape[axis]);
  printf("],\"data\":[");
  for (size_t at = 0; at < count; at++) {
    const double number = strcmp(array->type, "u1") == 0   ? ((const uint8_t *)array->data)[at]
                          : strcmp(array->type, "i8") == 0 ? (double)((const int64_t *)array->data)[at]
                                                           : ((const float *)array->data)[at];
    printf(at ? ",%.9g" : "%.9g", number);
  }
  printf("]}");
  *comma = ",";
}

static void dump(const jrun_answer *answer) {
  const char *comma = "";
  printf("{\"json\":%s,\"objects\":[", answer->json);
  for (size_t at = 0; at < answer->class_count; at++) {
    const jrun_class *one = &answer->classes[at];
    printf("%s[%d,\"%s\",%.9g]", at ? "," : "", one->id, one->label, one->score);
  }
  for (size_t at = 0; at < answer->detection_count; at++) {
    const jrun_detection *one = &answer->detections[at];
    int64_t area = 0;
    printf("%s[%d,\"%s\",%.9g", at ? "," : "", one->id, one->label, one->score);
    print_floats(one->box, 4);
    print_floats(one->keypoints, 3 * one->keypoint_count);
    print_floats(one->oriented, 5);
    for (size_t run = 0; run < one->run_count; run++) area += one->runs[2 * run + 1] - one->runs[2 * run];
    if (one->runs) printf(",%ld", (long)area);
    printf("]");
  }
  printf("],\"arrays\":[");
  print_array(&answer->mask, &comma);
  print_array(&answer->depth, &comma);
  print_array(&answer->embedding, &comma);
  assert(!answer->outputs == !answer->output_count);
  assert(!answer->classes == !answer->class_count && !answer->detections == !answer->detection_count);
  for (size_t at = 0; at < answer->output_count; at++) print_array(&answer->outputs[at], &comma);
  printf("]}\n");
}

/* Wrong frames give errors, and leave the session working, in a child too. */
static jrun_answer *predict(jrun_session *session, const char *path, jrun_error *error) {
  const jrun_frame frame = read_picture(path);
  jrun_frame wrong[] = {frame, frame, frame};
  wrong[0].data = NULL;
  wrong[1].stride = 1;
  wrong[2].format = "hsv";
  for (int at = 0; at < 3; at++) assert(!jrun_predict(session, &wrong[at], NULL, error) && !strcmp(error->kind, "input"));
  assert(!jrun_predict(session, &frame, "colour=red", NULL));
  /* The runner makes an answer in the memory of the one before. */
  jrun_frame shorter = frame;
  shorter.height--;
  jrun_answer *before = jrun_predict(session, &shorter, NULL, error);
  assert(before);
  jrun_free(before);
  const pid_t child = fork();
  jrun_answer *answer = jrun_predict(session, &frame, NULL, error);
  if (child == 0) _exit(!answer);
  int status;
  assert(waitpid(child, &status, 0) == child && status == 0);
  free((void *)frame.data);
  return answer;
}

int main(int count, char **words) {
  const float peaks[15] = {0, 0, 0, 2, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 2};
  const jrun_array inputs[] = {{peaks, "f4", 2, {3, 5}}, {peaks, "f4", 2, {3, 5}}};
  jrun_error error;
  jrun_session *session = jrun_open(words[1], NULL, &error);
  jrun_answer *answer = !session ? NULL : count > 2 ? predict(session, words[2], &error) : jrun_infer(session, inputs, 2, &error);
  jrun_close(session);
  if (!answer) return fprintf(stderr, "%s\n", error.message), 1;
  dump(answer);
  jrun_free(answer);
  return 0;
}
