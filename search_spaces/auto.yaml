# A few recipes that suit radiographs in general, raced, and then averaged.
validation:
  folds: 5
training:
  - backbone: densenet121.tv_in1k
search:
  race: true
  ensemble: true
