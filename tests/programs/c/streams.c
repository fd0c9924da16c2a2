/* A video's frames with their answers. In walks.mp4, a red square moves 3 pixels a frame, from 4 on. */
#include <jrun.h>

#include <assert.h>

int main(void) {
  jrun_error error;
  jrun_session *session = jrun_open("follower", NULL, NULL);
  jrun_answer *answer;
  int count = 0;
  for (; (answer = jrun_next(session, "walks.mp4", "track=1", &error)); count++) {
    assert(answer->number == count && answer->frame.shape[1] == 128 && (int)(10 * answer->time + 0.5) == count);
    if (count < 30) {
      const uint8_t *row = (const uint8_t *)answer->frame.data + 64 * 128 * 3;
      assert(answer->detection_count == 1 && row[3 * (20 + 3 * count)] > 200 && row[0] < 50);
    }
    jrun_free(answer);
  }
  assert(count == 150 && !strcmp(error.kind, "end"));
  assert(!jrun_next(session, "nowhere.mp4", NULL, &error) && strstr(error.message, "nowhere.mp4"));
  jrun_close(session);
  return 0;
}
