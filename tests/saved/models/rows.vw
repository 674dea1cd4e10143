1 |a size:1.022 Pune |b slow day
-1 |a size:0.976 Pune |b fine day
1 |a size:1.116 Oslo |b fine day
-1 |a size:1.018 Lima |b awful day
-1 |a size:0.904 Pune |b fine day
1 |a size:1.066 Oslo |b awful day
