#define API "gles"
#include "script.h"

/* The steps for OpenGL ES 3.1. Numbers are those of gl31.h, and a texture's file holds RGBA floats.
 *
 *     memory N FILE buffer
 *     memory N FILE texture TARGET FORMAT WIDTH HEIGHT DEPTH
 *     program SOURCE
 *     use MEMORY buffer BINDING OFFSET SIZE, use MEMORY image UNIT ACCESS
 *     uniform NAME f|i|u COMPONENTS BYTES
 *     launch X Y Z */
enum { EGL_NONE = 0x3038, EGL_SURFACE_TYPE = 0x3033, EGL_RENDERABLE_TYPE = 0x3040, EGL_OPENGL_ES3_BIT = 0x40 };
enum { EGL_CONTEXT_CLIENT_VERSION = 0x3098, EGL_PLATFORM_DEVICE_EXT = 0x313F };
enum { GL_TEXTURE_2D = 0xDE1, GL_FLOAT = 0x1406, GL_RGBA = 0x1908, GL_RENDERER = 0x1F01, GL_DYNAMIC_COPY = 0x88EA };
enum { GL_COMPILE_STATUS = 0x8B81, GL_LINK_STATUS, GL_SHADER_STORAGE_BUFFER = 0x90D2, GL_COMPUTE_SHADER = 0x91B9 };
enum { GL_MAP_READ_BIT = 1 };

#define EGL_FUNCTIONS(F)                                                \
  F(void *, eglGetProcAddress, const char *)                            \
  F(void *, eglGetDisplay, void *)                                      \
  F(unsigned, eglInitialize, void *, int *, int *)                      \
  F(unsigned, eglChooseConfig, void *, const int *, void **, int, int *) \
  F(void *, eglCreateContext, void *, void *, void *, const int *)      \
  F(unsigned, eglMakeCurrent, void *, void *, void *, void *)
#define GL_FUNCTIONS(F)                                                                           \
  F(const char *, glGetString, unsigned)                                                          \
  F(unsigned, glGetError, void)                                                                   \
  F(void, glGenBuffers, int, unsigned *)                                                          \
  F(void, glBindBufferRange, unsigned, unsigned, unsigned, ssize_t, ssize_t)                      \
  F(void, glBindBuffer, unsigned, unsigned)                                                       \
  F(void, glBufferData, unsigned, ssize_t, const void *, unsigned)                                \
  F(void *, glMapBufferRange, unsigned, ssize_t, ssize_t, unsigned)                               \
  F(unsigned char, glUnmapBuffer, unsigned)                                                       \
  F(void, glGenTextures, int, unsigned *)                                                         \
  F(void, glBindTexture, unsigned, unsigned)                                                      \
  F(void, glTexStorage2D, unsigned, int, unsigned, int, int)                                      \
  F(void, glTexStorage3D, unsigned, int, unsigned, int, int, int)                                 \
  F(void, glTexSubImage2D, unsigned, int, int, int, int, int, unsigned, unsigned, void *)         \
  F(void, glTexSubImage3D, unsigned, int, int, int, int, int, int, int, unsigned, unsigned, void *) \
  F(void, glBindImageTexture, unsigned, unsigned, int, unsigned char, int, unsigned, unsigned)    \
  F(unsigned, glCreateShader, unsigned)                                                           \
  F(void, glShaderSource, unsigned, int, const char **, const int *)                              \
  F(void, glCompileShader, unsigned)                                                              \
  F(void, glGetShaderiv, unsigned, unsigned, int *)                                               \
  F(void, glGetShaderInfoLog, unsigned, int, int *, char *)                                       \
  F(unsigned, glCreateProgram, void)                                                              \
  F(void, glAttachShader, unsigned, unsigned)                                                     \
  F(void, glLinkProgram, unsigned)                                                                \
  F(void, glGetProgramiv, unsigned, unsigned, int *)                                              \
  F(void, glGetProgramInfoLog, unsigned, int, int *, char *)                                      \
  F(void, glUseProgram, unsigned)                                                                 \
  F(int, glGetUniformLocation, unsigned, const char *)                                            \
  F(void, glDispatchCompute, unsigned, unsigned, unsigned)                                        \
  F(void, glMemoryBarrier, unsigned)                                                              \
  F(void, glFinish, void)
#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
EGL_FUNCTIONS(DECLARE)
GL_FUNCTIONS(DECLARE)

static struct { void *display, *context; } found[MOST_DEVICES];
static struct { unsigned name, format; } memories[MOST_MEMORIES];
static unsigned program;

static void check(const char *step) {
  unsigned error = glGetError();
  if (error) end(DRIVER_FAILED, "GL error 0x%x in the step \"%s\"", error, step);
}

static void list_display(void *display) {
  int wanted[] = {EGL_SURFACE_TYPE, 0, EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT, EGL_NONE}, count = 0;
  void *config, *context;
  if (!display || !eglInitialize(display, NULL, NULL) || !eglChooseConfig(display, wanted, &config, 1, &count) || !count) return;
  context = eglCreateContext(display, config, NULL, (int[]){EGL_CONTEXT_CLIENT_VERSION, 3, EGL_NONE});
  if (!context || !eglMakeCurrent(display, NULL, NULL, context)) return;
#define LOAD_GL(result, name, ...) if (!(name = eglGetProcAddress(#name))) return;
  GL_FUNCTIONS(LOAD_GL)
  const char *name = glGetString(GL_RENDERER);
  size_t place = add_device(name, !strstr(name, "llvmpipe") && !strstr(name, "softpipe"));
  found[place].display = display;
  found[place].context = context;
  eglMakeCurrent(display, NULL, NULL, NULL);
}

static void list_devices(void) {
  if (!optimize) setenv("GALLIVM_PERF", "nopt", 1), setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
  void *library = dlopen("libEGL.so.1", RTLD_NOW), *ids[MOST_DEVICES];
  if (!library && !(library = dlopen("libEGL.so", RTLD_NOW))) return;
#define LOAD_EGL(result, name, ...) if (!(name = dlsym(library, #name))) return;
  EGL_FUNCTIONS(LOAD_EGL)
  unsigned (*query_devices)(int, void **, int *) = eglGetProcAddress("eglQueryDevicesEXT");
  void *(*display_of)(unsigned, void *, const int *) = eglGetProcAddress("eglGetPlatformDisplayEXT");
  int count = 0;
  if (query_devices && display_of) query_devices(MOST_DEVICES, ids, &count);
  for (int i = 0; i < count; i++) list_display(display_of(EGL_PLATFORM_DEVICE_EXT, ids[i], NULL));
  if (!device_count) list_display(eglGetDisplay(NULL));
}

static void open_device(size_t place) {
  if (!eglMakeCurrent(found[place].display, NULL, NULL, found[place].context)) end(DRIVER_FAILED, "eglMakeCurrent failed");
}

static void make_memory(size_t memory, Bytes content) {
  if (same(word(), "buffer")) {
    glGenBuffers(1, &memories[memory].name);
    glBindBuffer(GL_SHADER_STORAGE_BUFFER, memories[memory].name);
    glBufferData(GL_SHADER_STORAGE_BUFFER, (ssize_t)content.size, content.data, GL_DYNAMIC_COPY);
    check("memory");
    return;
  }
  unsigned target = (unsigned)number(), format = memories[memory].format = (unsigned)number();
  int width = (int)number_below(1e6), height = (int)number_below(1e6), depth = (int)number_below(1e6);
  if ((double)content.size != 16.0 * width * height * depth) end(BAD_SCRIPT, "the file of memory %zu has another size", memory);
  glGenTextures(1, &memories[memory].name);
  glBindTexture(target, memories[memory].name);
  if (target == GL_TEXTURE_2D) {
    glTexStorage2D(target, 1, format, width, height);
    glTexSubImage2D(target, 0, 0, 0, width, height, GL_RGBA, GL_FLOAT, content.data);
  } else {
    glTexStorage3D(target, 1, format, width, height, depth);
    glTexSubImage3D(target, 0, 0, 0, 0, width, height, depth, GL_RGBA, GL_FLOAT, content.data);
  }
  check("memory");
}

static void build(void) {
  static char log[1 << 16];
  const char *source = read_file(word()).data, *version = strstr(source, "#version");
  int first = version ? (int)((size_t)(version - source) + strcspn(version, "\n")) : 0, done = 0;
  const char *parts[] = {source, optimize ? "" : "\n#pragma optimize(off)", source + first};
  unsigned shader = glCreateShader(GL_COMPUTE_SHADER);
  glShaderSource(shader, 3, parts, (int[]){first, -1, -1});
  glCompileShader(shader);
  glGetShaderiv(shader, GL_COMPILE_STATUS, &done);
  glGetShaderInfoLog(shader, sizeof log, NULL, log);
  if (!done) end(DRIVER_FAILED, "the shader didn't compile: %s", log);
  glAttachShader(program = glCreateProgram(), shader);
  glLinkProgram(program);
  glGetProgramiv(program, GL_LINK_STATUS, &done);
  glGetProgramInfoLog(program, sizeof log, NULL, log);
  if (!done) end(DRIVER_FAILED, "the program didn't link: %s", log);
  glUseProgram(program);
}

static void set_uniform(void) {
  int location = glGetUniformLocation(program, word());
  const char *type = word();
  size_t components = number_below(5);
  Bytes value = hexadecimal();
  char name[32];
  snprintf(name, sizeof name, "glUniform%zu%sv", components, same(type, "u") ? "ui" : same(type, "i") ? "i" : "f");
  void (*set)(int, int, const void *) = components ? eglGetProcAddress(name) : NULL;
  if (!set) end(BAD_SCRIPT, "there is no %s", name);
  set(location, (int)(value.size / 4 / components), value.data);
}

static void use(void) {
  size_t memory = known_memory();
  bool is_buffer = same(word(), "buffer");
  unsigned index = (unsigned)number(), name = memories[memory].name;
  size_t offset_or_access = number();
  if (is_buffer) glBindBufferRange(GL_SHADER_STORAGE_BUFFER, index, name, (ssize_t)offset_or_access, (ssize_t)number());
  else glBindImageTexture(index, name, 0, true, 0, (unsigned)offset_or_access, memories[memory].format);
}

static void launch(void) {
  unsigned x = (unsigned)number(), y = (unsigned)number(), z = (unsigned)number();
  glDispatchCompute(x, y, z);
  glMemoryBarrier(~0u);
  glFinish();
}

static bool take_step(const char *step) {
  if (same(step, "program")) build();
  else if (same(step, "uniform")) set_uniform();
  else if (same(step, "use")) use();
  else if (same(step, "launch")) launch();
  else return false;
  check(step);
  return true;
}

static void read_memory(size_t memory, Bytes into) {
  if (memories[memory].format) end(BAD_SCRIPT, "only a buffer can be compared");
  glBindBuffer(GL_SHADER_STORAGE_BUFFER, memories[memory].name);
  void *mapped = glMapBufferRange(GL_SHADER_STORAGE_BUFFER, 0, (ssize_t)into.size, GL_MAP_READ_BIT);
  if (!mapped) end(DRIVER_FAILED, "glMapBufferRange failed");
  memcpy(into.data, mapped, into.size);
  glUnmapBuffer(GL_SHADER_STORAGE_BUFFER);
}
