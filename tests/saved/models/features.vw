|a size:1.022 Pune |b slow day
|a size:0.976 Pune |b fine day
|a size:1.116 Oslo |b fine day
|a size:1.018 Lima |b awful day
|a size:0.904 Pune |b fine day
|a size:1.066 Oslo |b awful day
