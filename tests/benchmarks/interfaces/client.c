/* Repeats one call, and prints each call's milliseconds and the last answer as JSON.
 *
 * usage: client MODEL predict|infer FILE WIDTH HEIGHT QUERY SECONDS FEWEST_CALLS
 * FILE holds rows of RGB bytes for `predict`, and three planes of floats for `infer`.
 */
#include <jrun.h>

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static void print_shape(const char *name, const jrun_array *array) {
  printf(", \"%s\": [", name);
  for (int axis = 0; array && array->data && axis < array->rank; axis++) {
    printf("%s%zu", axis ? ", " : "", array->shape[axis]);
  }
  printf("]");
}

static int fail(const char *message) {
  fprintf(stderr, "error: %s\n", message);
  return 1;
}

int main(int count, char **words) {
  if (count != 9) return fail("see the usage in client.c");
  const int takes_tensor = strcmp(words[2], "infer") == 0;
  const int width = atoi(words[4]);
  const int height = atoi(words[5]);
  const size_t bytes = (size_t)width * (size_t)height * 3 * (takes_tensor ? sizeof(float) : 1);
  void *input = malloc(bytes);
  FILE *file = fopen(words[3], "rb");
  if (!input || !file || fread(input, 1, bytes, file) != bytes) return fail("cannot read the input");
  const jrun_frame frame = {input, width, height, 0, "rgb"};
  const jrun_array tensor = {input, "f4", 4, {1, 3, (size_t)height, (size_t)width}};

  jrun_error error;
  const jrun_options options = {.timeout = 300, .start_timeout = -1};
  jrun_session *session = jrun_open(words[1], &options, &error);
  if (!session) return fail(error.message);
  jrun_answer *answer = NULL;
  const double deadline = now_ms() + 1e3 * atof(words[7]);
  printf("{\"times\": [");
  for (int call = 0; call < atoi(words[8]) || now_ms() < deadline; call++) {
    const double start = now_ms();
    jrun_free(answer);
    answer = takes_tensor ? jrun_infer(session, &tensor, 1, &error) : jrun_predict(session, &frame, words[6], &error);
    if (!answer) return fail(error.message);
    printf("%s%f", call ? ", " : "", now_ms() - start);
  }
  printf("], \"answer\": %s", answer->json);
  print_shape("mask", &answer->mask);
  print_shape("depth", &answer->depth);
  print_shape("embedding", &answer->embedding);
  print_shape("overlay", &answer->overlay);
  print_shape("outputs", answer->output_count > 0 ? answer->outputs : NULL);
  printf("}\n");
  jrun_free(answer);
  jrun_close(session);
  return 0;
}
