/* Watches a delegate being applied, as lowlevel/tflite/plan.py does. The host judges the plans. */
#pragma once
#include "frame.h"

/* tflite/core/c/common.h, as far as it is the same in every release since 2.9. */
typedef struct { int size, data[]; } TfLiteIntArray;
typedef struct TfLiteContext TfLiteContext;
typedef struct TfLiteDelegate {
  void *data;
  int (*Prepare)(TfLiteContext *, struct TfLiteDelegate *);
  void *buffer_callbacks[3];
  int64_t flags;
  struct TfLiteOpaqueDelegateBuilder *opaque_delegate_builder;
} TfLiteDelegate;

/* A delegate that passes Prepare on to `watched`, if that isn't NULL. Earlier plans are forgotten. */
TfLiteDelegate *watch(TfLiteDelegate *watched);

/* Each subgraph's `Plan`, as the delegate left it. */
void put_plans(bool with_labels);

/* How many steps TFLite would run now, over all subgraphs. */
size_t count_steps(bool delegated);

/* Whether TFLite still runs every kernel that the delegate made. It drops them all if one fails. */
bool still_applied(void);

/* Whether TFLite has applied the delegate anew since the last call, as it does after a resize. */
bool take_news(void);
