/* Pipelines and stereo pairs. The models are those of crates/testkit/src/squares.rs, and p.ppm has three squares. */
#define main example_main
#include "../../../clients/c/example.c"
#undef main

#include <assert.h>

/* The votes for the first square's shade, after one more frame. */
static int64_t votes(jrun_session *session, const jrun_frame *frame) {
  jrun_answer *answer = jrun_predict(session, frame, "track=1", NULL);
  const jrun_answer *squares = jrun_stage(answer, "squares");
  assert(squares->detection_count == 3 && jrun_stage(answer, "colors")->mask.shape[0] == 80);
  assert(!jrun_stage(answer, "shade") && !jrun_later_stage(&squares->detections[2], "shade"));
  assert(((const float *)jrun_later_stage(&squares->detections[1], "looks")->embedding.data)[1] > 1);
  const jrun_answer *shade = jrun_later_stage(&squares->detections[0], "shade");
  assert(!strcmp(shade->classes[0].label, "dark") && shade->settled == (shade->votes >= 3));
  const int64_t count = shade->votes;
  jrun_free(answer);
  return count;
}

int main(void) {
  const jrun_frame frame = read_picture("p.ppm");
  jrun_session *session = jrun_open("both", NULL, NULL);
  for (int count = 1; count <= 3; count++) assert(votes(session, &frame) == count);
  assert(jrun_reset(session, NULL) && votes(session, &frame) == 1);
  jrun_close(session);

  const uint8_t bright[] = {255, 255, 255, 255}, dim[] = {51, 51, 51, 51};
  const jrun_frame left = {bright, 2, 2, 0, "gray"}, right = {dim, 2, 2, 0, "gray"};
  jrun_error error;
  session = jrun_open("stereo", NULL, NULL);
  assert(!jrun_predict_pair(session, &left, &frame, NULL, &error) && strstr(error.message, "differ"));
  jrun_answer *answer = jrun_predict_pair(session, &left, &right, NULL, NULL);
  const float depth = *(const float *)answer->depth.data;
  assert(depth > 0.59 && depth < 0.61);
  jrun_free(answer);
  jrun_close(session);
  free((void *)frame.data);
  return 0;
}
